"""A change to `message.body` that no copy was made from fails the send, whether it comes before `replace` or after."""

import pytest

from redmq_client import RouteError
from redmq_server import Channel, router
from redmq_server.testing import InMemoryBroker

ORDER = {"total": 5, "card": "4111"}


@router.route(pure=True)
class edits:
    def route(self, address, message):
        body = message.body
        card = body.pop("card") if address.key in ("before", "restored") else None
        copy = message.replace(body={**body, "tier": "gold"} if address.key != "same" else body)
        if address.key in ("after", "same"):
            del body["card"]
        elif address.key == "restored":
            body["card"] = card
        return {address: [Channel(address).with_message(copy)]}


@pytest.fixture(scope="module")
def user():
    with InMemoryBroker(plugins=[edits]) as broker, broker.client() as client:
        yield client


@pytest.mark.parametrize("key", ["after", "same"])
def test_a_change_after_the_copy_was_made_fails_the_send(user, key):
    with pytest.raises(RouteError, match="in place"):
        user.send(ORDER, f"edits@{key}")


@pytest.mark.parametrize("key", ["before", "restored"])
def test_a_change_that_the_copy_was_made_from_arrives(user, key):
    user.send(ORDER, f"edits@{key}")
    assert [message.body for message in user.peek(key)] == [{"total": 5, "tier": "gold"}]
