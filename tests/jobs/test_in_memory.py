"""The in-memory broker runs the same scripts on another Redis, and another Lua."""

from datetime import UTC, datetime, timedelta

from tests.jobs.helpers import drain, receive_all, send_groups
from tests.support.channels import bodies, waiting


def test_groups_deadlines_and_a_purge(redmq_broker):
    with redmq_broker.client() as client:
        channel = client.channel("jobs", ack_timeout=60, max_attempts=1)
        send_groups(channel, "ü1", "ü2")
        send_groups(channel, "ü-short", ttl=10)
        send_groups(channel, "ü3", "ü4")
        channel.receive(5)
        redmq_broker.advance(61)
        assert waiting(client, "jobs.dead") == ["ü-short", "ü1"]
        channel.receive(5).ack()
        held = channel.receive(5)
        assert bodies(client.peek("jobs", state="in_flight")) == ["ü3"]
        assert client.purge("jobs") == 1
        send_groups(channel, "ü5")
        assert receive_all(channel) == {}
        held.ack()
        assert drain(channel) == ["ü5"]


def test_moments_cancel_rates_and_pauses(redmq_broker):
    with redmq_broker.client() as client:
        channel = client.channel("jobs", rate=1 / 60)
        channel.send_many(((n, "jobs") for n in range(4)), at=datetime.now(UTC) + timedelta(hours=1))
        assert client.cancel("jobs", client.peek("jobs")[1].id)
        assert bodies(client.peek("jobs", state="delayed")) == [0, 2, 3]
        redmq_broker.advance(3600)
        assert drain(channel) == [0]
        client.pause("jobs")
        redmq_broker.advance(600)
        assert drain(channel) == []
        client.resume("jobs")
        assert drain(channel) == [2]
        redmq_broker.advance(60)
        assert drain(channel) == [3]
