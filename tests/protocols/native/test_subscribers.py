"""What a plain subscriber is told when it may have missed broadcasts."""

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.protocols.native.helpers import Raw
from tests.support.wait import wait_until


def test_a_subscriber_is_closed_after_a_gap_and_a_redis_client_subscribes_again(start_server):
    server = start_server()
    client = redis.Redis(port=server.port, host="127.0.0.1", retry=Retry(NoBackoff(), 3))
    with Raw(server.port) as subscriber, Raw(server.port) as sender, client, client.pubsub() as pubsub:
        sender.ask("SEND", "work", "held")
        first_delivery = subscriber.ask("RECEIVE", "work")
        assert subscriber.ask("SUBSCRIBE", "broadcast@news")[0] == b"subscribe"
        pubsub.subscribe("broadcast@news")
        assert pubsub.get_message(timeout=30)["type"] == "subscribe"

        server.redis().client_kill_filter(_type="pubsub")
        assert subscriber.read() is EOFError
        assert wait_until(lambda: pubsub.get_message(timeout=1))["type"] == "subscribe"
        sender.ask("SEND", "broadcast@news", "after")
        assert pubsub.get_message(timeout=30)["data"] == b"after"
        # Only the receipt is new: the message has used no attempt.
        assert sender.ask("RECEIVE", "work", 20)[1:] == first_delivery[1:]
