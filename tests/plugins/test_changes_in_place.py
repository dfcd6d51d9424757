"""A change to a body or a header that no copy was made from fails the send, be it before `replace` or after."""

import pytest

from redmq_client import RouteError
from redmq_server import Channel, router
from redmq_server.testing import InMemoryBroker

ORDER = {"total": 5, "card": "4111"}
HEADERS = {"customer": {"card": "4111"}, "hops": [1]}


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


@router.route(pure=True)
class edits_headers:
    def route(self, address, message):
        how, headers = address.key.removeprefix("headers-"), message.headers
        if how == "map":
            del headers["customer"]["card"]
        elif how == "kind":
            headers["hops"][0] = True
        elif how in ("list", "new-body", "before"):
            headers["hops"].append(2)
        copy = message.replace(body=b"new")
        if how in ("before", "after"):
            copy = message.replace(headers=headers)
        if how in ("after", "in-copy"):
            (message if how == "after" else copy).headers["hops"].append(2)
        if how in ("map", "list", "kind"):
            return {address: [Channel(address)]}
        return {address: [Channel(address).with_message(copy), Channel(f"{address.key}-other")]}


@pytest.fixture(scope="module")
def user():
    with InMemoryBroker(plugins=[edits, edits_headers]) as broker, broker.client() as client:
        yield client


@pytest.mark.parametrize("key", ["after", "same"])
def test_a_change_after_the_copy_was_made_fails_the_send(user, key):
    with pytest.raises(RouteError, match="in place"):
        user.send(ORDER, f"edits@{key}")


@pytest.mark.parametrize("key", ["before", "restored"])
def test_a_change_that_the_copy_was_made_from_arrives(user, key):
    user.send(ORDER, f"edits@{key}")
    assert [message.body for message in user.peek(key)] == [{"total": 5, "tier": "gold"}]


@pytest.mark.parametrize("key", ["map", "list", "kind", "new-body", "after", "in-copy"])
def test_a_change_inside_a_header_fails_the_send(user, key):
    with pytest.raises(RouteError, match=r"message\.headers in place"):
        user.send(ORDER, f"edits_headers@headers-{key}", headers=HEADERS)


@pytest.mark.parametrize("key", ["read", "before"])
def test_a_header_changes_only_in_the_copy_that_was_made_from_it(user, key):
    user.send(ORDER, f"edits_headers@headers-{key}", headers=HEADERS)
    [changed], [other] = user.peek(f"headers-{key}"), user.peek(f"headers-{key}-other")
    assert changed.headers["hops"] == ([1, 2] if key == "before" else [1])
    assert other.headers["hops"] == [1]
