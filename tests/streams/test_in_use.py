"""Streams as a program meets them: through the client, with plugins, and on the in-memory broker."""

import pytest

from redmq_client import Overtaken
from redmq_server import Reject, router
from redmq_server.testing import InMemoryBroker

DAY = 86_400


@router.route
class redacting:
    def route(self, address, message):
        if "card" not in message.body:
            raise Reject("an order needs a card")
        public = message.replace(body={"order": message.body["order"]})
        return {address: [each.destination.with_message(public) for each in self.router.bindings(address.exchange)]}


def test_a_test_can_move_a_stream_through_its_retention():
    with InMemoryBroker() as broker, broker.client() as client, client.stream("events", retain=7 * DAY) as events:
        for day in range(10):
            client.send(day, "events")
            broker.advance(DAY - 1)
        assert [message.body for message in events.read("first", idle=0)] == [3, 4, 5, 6, 7, 8, 9]
        with pytest.raises(Overtaken) as caught:
            list(events.read(1, cursor="late", idle=0))
        assert caught.value.missed == 2
        assert [message.offset for message in events.read(cursor="late", limit=1)] == [3]


def test_a_replay_passes_through_a_plugin_that_changes_and_rejects():
    with InMemoryBroker([redacting]) as broker, broker.client() as client, client.stream("events") as events:
        for body in ({"order": 1, "card": "x"}, {"order": 2}, {"order": 3, "card": "y"}):
            client.send(body, "events")
        events.bind("redacting@")
        client.bind("redacting@", channel="analytics")
        done = client.replay_stream("events", "redacting@")
        assert (done["replayed"], done["failed"]) == (2, 1) and "needs a card" in done["error"]
        assert [each.body for each in client.peek("analytics")] == [{"order": 1}, {"order": 3}]
        assert len(client.peek("events")) == 3
