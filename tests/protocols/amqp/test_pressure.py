"""Peers that are silent or slow, and a Redis that is full."""

import threading
import time

import psutil

from tests.protocols.amqp.lab import Lab
from tests.protocols.amqp.wire import Wire, publish_frames
from tests.support.redis import RedisServer
from tests.support.wait import wait_until

MEBIBYTE = bytes(2**20)


def opened(port, **settings):
    wire = Wire(port)
    wire.open(**settings)
    wire.call(1, "channel.open")
    return wire


def test_peers_that_stop_reading_are_given_little(server):
    with Lab(server.amqp_port) as lab:
        publisher, consumer, getter = lab.channel(), lab.channel(), lab.channel()
        publisher.queue("~q")
        for _ in range(100):
            publisher.publish("~q", MEBIBYTE)
        publisher.wait_for("~q", 100)
        before = psutil.Process(server.pid).memory_info().rss
        for _ in range(50):
            getter.send("basic.get", queue="~q", no_ack=True)
        consumer.consume("~q", no_ack=True)
        time.sleep(1)
        assert publisher.ask("queue.declare", queue="~q", passive=True).fields["message_count"] > 30
        assert psutil.Process(server.pid).memory_info().rss - before < 90 * 2**20
        gotten = sum(getter.reply().body == MEBIBYTE for _ in range(50))
        assert {event.body for event in consumer.take(100 - gotten)} == {MEBIBYTE}


def test_a_full_redis_blocks_a_publisher_until_consumers_make_room(start_server, tmp_path, name):
    count = 100
    with RedisServer(tmp_path / "redis") as redis:
        redis.client().config_set("maxmemory", 30 * 2**20)
        server = start_server(redis=redis)
        with opened(server.amqp_port) as publisher, opened(server.amqp_port) as consumer:
            publisher.call(1, "queue.declare", queue=name)
            publisher.call(1, "confirm.select")
            data = publish_frames(1, MEBIBYTE, routing_key=name)
            writer = threading.Thread(target=lambda: [publisher.write(data) for _ in range(count)])
            writer.start()
            events = [publisher.read()]
            while events[-1].name != "connection.blocked":
                events.append(publisher.read())
            consumer.call(1, "basic.consume", queue=name, no_ack=True)
            assert {consumer.read().body for _ in range(count)} == {MEBIBYTE}
            while events[-1].fields.get("delivery_tag") != count:
                events.append(publisher.read())
            writer.join()
        server.stop()
    assert {event.name for event in events} == {"basic.ack", "connection.blocked", "connection.unblocked"}


def test_what_was_written_before_the_socket_closed_is_stored(server, name):
    with opened(server.amqp_port) as wire:
        wire.send(1, "queue.declare", queue=name, no_wait=True)
        wire.write(publish_frames(1, b"x", routing_key=name) * 3)
    with Lab(server.amqp_port) as lab:
        channel = lab.channel()
        wait_until(lambda: channel.ask("queue.declare", queue=name, passive=True).fields.get("message_count") == 3)


def test_a_stopping_broker_tells_its_clients_and_keeps_what_they_held(start_server, name):
    server = start_server()
    with opened(server.amqp_port) as wire:
        wire.call(1, "queue.declare", queue=name)
        wire.write(publish_frames(1, b"held", routing_key=name))
        wire.call(1, "basic.get", queue=name)
        server.stop()
        assert wire.read().fields["reply_code"] == 320
    with opened(server.start().amqp_port) as wire:
        event = wire.call(1, "basic.get", queue=name)
    assert (event.body, event.fields["redelivered"]) == (b"held", True)
