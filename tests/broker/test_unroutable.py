import pytest

from redmq_client import Client, Invalid
from tests.support.channels import browse, listed, waiting

KEPT = "redmq.unroutable"


@pytest.fixture
def client(server, client, name):
    """In a virtual host of its own, since each has one such channel."""
    client.add_vhost(name)
    with Client(f"{server.url}/{name}") as own:
        yield own


def test_the_newest_thousand_are_kept_and_all_are_counted(client):
    client.send_many(((n, "topic@nowhere") for n in range(1500)), mandatory=False)
    assert waiting(client, KEPT) == list(range(500, 1500))
    assert listed(client, KEPT)["dropped"] == 500


def test_they_are_capped_in_bytes_too(client):
    client.send_many(((bytes([n]) * 2**22, "topic@nowhere") for n in range(10)), mandatory=False)
    assert [message.raw[0] for message in browse(client, KEPT)] == list(range(2, 10))


def test_a_ttl_or_delay_does_not_hide_one(client):
    assert client.send("late", "topic@nowhere", mandatory=False, delay=3600, ttl=0).routed == 0
    assert client.channel(KEPT).receive(30).body == "late"


def test_replay_routes_them_again_and_keeps_those_that_still_go_nowhere(client):
    client.send_many([(1, "topic@wanted"), (2, "topic@unwanted"), (3, "topic@wanted")], mandatory=False)
    client.channel("late").bind("topic@wanted")
    result = client.replay(KEPT)
    assert (result["replayed"], result["failed"]) == (2, 1)
    assert waiting(client, "late") == [1, 3]
    assert waiting(client, KEPT) == [2]


def test_its_limits_cannot_be_lifted(client):
    with pytest.raises(Invalid, match="fixed"):
        client.channel(KEPT, max_length=None)
