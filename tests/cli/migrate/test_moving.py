"""`redmq migrate`, from a real RabbitMQ."""

import json
import signal
import threading
import time

import pika
import pytest

from redmq_client import Client
from tests.cli.migrate.conftest import Side, call_api
from tests.support.wait import wait_until

pytestmark = pytest.mark.compat

QUORUM = {"x-queue-type": "quorum"}


def numbered(count, start=0):
    return [b"%d" % number for number in range(start, start + count)]


def finish(process):
    """The table by queue, and what else was said."""
    output, said = process.communicate()
    assert output, said
    return {row["queue"]: row for row in json.loads(output)["queues"]}, said.decode()


@pytest.mark.parametrize("arguments", [{"x-max-priority": 5}, QUORUM], ids=["classic", "quorum"])
def test_a_consumer_cannot_tell_a_moved_message(redmq, migrate, old, new, arguments):
    properties = pika.BasicProperties(
        content_type="application/json",
        content_encoding="gzip",
        headers={"z": 2**40, "a": {"nested": [b"\xff", None, True]}, "CC": ["order.copy"]},
        delivery_mode=2,
        priority=3,
        correlation_id="c",
        reply_to="answers",
        expiration="600000",
        message_id="m",
        timestamp=1234567890,
        type="paid",
        user_id="guest",
        app_id="shop",
    )
    with old.channel() as channel:
        channel.confirm_delivery()
        channel.exchange_declare("orders", "topic")
        for queue in "billing", "audit":
            channel.queue_declare(queue, durable=True, arguments=arguments)
            channel.queue_bind(queue, "orders", "order.*")
        channel.basic_publish("orders", "order.paid", b"\x1f\x8b\xff", properties)
        channel.basic_publish("orders", "order.empty", b"")
    table = redmq(*migrate).stdout.decode()
    assert "Created: vhosts 1" in table and table.splitlines()[-1].split()[1:] == ["billing", "2", "2", "0", "2"]
    with new.channel() as channel:
        deliveries = channel.consume("billing", auto_ack=True)
        method, arrived, body = next(deliveries)
        assert (method.exchange, method.routing_key, body) == ("orders", "order.paid", b"\x1f\x8b\xff")
        assert vars(arrived) == vars(properties)
        method, arrived, body = next(deliveries)
        assert (method.routing_key, vars(arrived), body) == ("order.empty", vars(pika.BasicProperties()), b"")
    assert (new.depth("audit"), old.depth("audit")) == (2, 0)


def test_a_dry_run_changes_neither_broker(redmq, client, migrate, old, name):
    old.fill("jobs", numbered(3))
    result = redmq(*migrate, "--dry-run")
    assert b"Would create: vhosts 1" in result.stdout and "Would move 3 messages" in result.stderr
    assert name not in [vhost["name"] for vhost in client.vhosts()]
    with old.channel() as channel:
        method = channel.basic_get("jobs")[0]
    assert (method.redelivered, method.message_count) == (False, 2)


def test_what_cannot_move_stays_is_named_and_blocks_nothing(redmq, start_server, migrate, old, name):
    server = start_server("--max-body-bytes", "64k", "--max-header-depth", "2")
    large = b"x" * 100_000
    old.fill("mixed", [b"1", large, b"2"], QUORUM)
    old.fill("temporary", [large, b"3"], auto_delete=True)
    old.fill("watched", [b"4", b"5"])
    with old.channel() as channel:
        channel.confirm_delivery()
        channel.basic_publish("", "mixed", b"deep", pika.BasicProperties(headers={"a": {"b": {"c": {"d": 1}}}}))
        channel.queue_bind("mixed", "amq.fanout")
        channel.basic_publish("amq.fanout", b"caf\xe9", b"latin")
        channel.basic_publish("", "mixed", b"6")
        channel.queue_declare("mine", exclusive=True)
        channel.basic_publish("", "mine", b"7")
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume("watched", lambda *_: None, exclusive=True)
        process = redmq.start(*migrate, "--json", "--url", server.url)
        rows, said = finish(process)
        assert channel.basic_get("mine")[2] == b"7"
    assert process.returncode == 1 and "still in RabbitMQ" in said
    assert "exclusive to another" in rows["mine"]["problem"] and "exclusive use" in rows["watched"]["problem"]
    assert "refuses 3 messages" in rows["mixed"]["problem"] and "100,000 bytes" in rows["temporary"]["problem"]
    new = Side(server.amqp_port, name)
    assert (new.drain("mixed"), new.drain("temporary")) == ([b"1", b"2", b"6"], [b"3"])
    assert (old.drain("mixed"), old.drain("temporary")) == ([large, b"deep", b"latin"], [large])
    assert old.drain("watched") == [b"4", b"5"]


def test_a_queue_at_its_limit_is_moved_whole(redmq, migrate, old, new):
    limit = {"x-max-length": 3, "x-overflow": "reject-publish"}
    old.fill("capped", numbered(3), limit)
    redmq(*migrate)
    old.fill("capped", numbered(3, 3), limit)
    redmq(*migrate, "--no-definitions", "--queue", "^cap")
    assert new.drain("capped") == numbered(6)


def test_a_full_redmq_is_waited_for_at_no_cost_in_deliveries(redmq, start_server, migrate, old, name):
    server = start_server()
    limited = QUORUM | {"x-delivery-limit": 1}
    old.fill("jobs", [], limited)
    process = redmq.start(*migrate, "--follow", "--url", server.url)
    assert any(b"Moved 0" in line for line in process.stderr)
    with server.redis() as redis:
        cap = redis.config_get("maxmemory")["maxmemory"]
        redis.config_set("maxmemory", 1)
        wait_until(lambda: "are refused" in server.log)
        with old.channel() as channel:
            for body in numbered(5):
                channel.basic_publish("", "jobs", body)
        assert any(b"Queue 'jobs'" in line for line in process.stderr)
        # Long enough for several more tries.
        time.sleep(4)
        redis.config_set("maxmemory", cap)
    assert any(b"it moves again" in line for line in process.stderr)
    assert Side(server.amqp_port, name).drain("jobs") == numbered(5)


def test_a_queue_with_a_single_active_consumer_is_left_to_it(redmq, migrate, old, new):
    old.fill("busy", numbered(3), {"x-single-active-consumer": True})
    old.fill("free", numbered(3))
    with old.channel() as channel:
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume("busy", lambda *_: None)
        rows, _ = finish(redmq.start(*migrate, "--json"))
    assert "its own consumers" in rows["busy"]["problem"]
    assert (old.drain("busy"), new.drain("free")) == (numbered(3), numbered(3))


def test_a_stream_is_copied_once(redmq, server, migrate, old, name):
    for start in 0, 100:
        with old.channel() as channel:
            channel.confirm_delivery()
            channel.queue_declare("events", durable=True, arguments={"x-queue-type": "stream"})
            for body in numbered(100, start):
                channel.basic_publish("", "events", body)
        assert redmq.json(*migrate)["queues"][0]["moved"] == 100
    with Client(server.url, vhost=name) as client:
        messages = client.peek("events", count=1000)
    assert [(message.body, message.headers) for message in messages] == [(body, {}) for body in numbered(200)]


def test_it_follows_publishers_and_new_queues_until_it_is_stopped(redmq, migrate, old, new):
    old.fill("jobs", numbered(500))
    sent, stop = numbered(500), threading.Event()

    def publish():
        with old.channel() as channel:
            channel.confirm_delivery()
            while not stop.wait(0.002):
                sent.append(b"%d" % len(sent))
                channel.basic_publish("", "jobs", sent[-1])

    publisher = threading.Thread(target=publish)
    publisher.start()
    try:
        # Without --follow it ends, though the queue never stays empty.
        assert redmq.json(*migrate)["queues"][0]["moved"] >= 500
        before = new.depth("jobs")
        process = redmq.start(*migrate, "--follow", "--json")
        wait_until(lambda: new.depth("jobs") > before + 200, timeout=60)
        assert "another `redmq migrate`" in redmq.fails(*migrate, "--no-definitions")
        old.fill("late", [])
        with old.channel() as channel:
            channel.basic_publish("", "late", b"hello")
        wait_until(lambda: old.depth("late") == 0, timeout=60)
    finally:
        stop.set()
        publisher.join()
    wait_until(lambda: new.depth("jobs") >= len(sent), timeout=60)
    process.send_signal(signal.SIGINT)
    rows, said = finish(process)
    assert (process.returncode, rows["jobs"]["in_rabbitmq"]) == (0, 0), said
    assert (new.drain("jobs"), new.drain("late")) == (sent, [b"hello"])


def test_wrong_addresses_and_passwords_are_named_and_never_shown(redmq, server, source, migrate, old):
    old.fill("jobs", [b"1"])
    wrong = old.url.replace(":guest@", ":s3cret@")
    api = source.http_url.replace("//", "//guest:guest@")
    for words, complaint in [
        ((wrong, "--management", source.http_url), "right password for 'guest'"),
        ((wrong, "--management", api), "ACCESS_REFUSED"),
        ((wrong.replace("s3cret", "s3/cret"), "--management", api), "percent-encoded"),
        ((f"{old.url}x", "--management", api), "no virtual host"),
        ((old.url, "--management", f"http://127.0.0.1:{source.port}"), "127.0.0.1"),
    ]:
        line = redmq.fails("migrate", *words)
        assert complaint in line and "cret" not in line
    assert old.depth("jobs") == 1


def test_the_way_back_is_an_export_and_a_shovel(redmq, server, source, migrate, old, new, name, tmp_path):
    old.fill("jobs", numbered(50))
    redmq(*migrate)
    new.fill("added", [])
    redmq("export", tmp_path / "back.json", "--vhost", name)
    call_api(source, "POST", f"definitions/{name}", json.loads((tmp_path / "back.json").read_text()))
    shovel = {"src-uri": new.url, "src-queue": "jobs", "dest-uri": old.url, "dest-queue": "jobs"}
    call_api(source, "PUT", f"parameters/shovel/{name}/back", {"value": shovel})
    wait_until(lambda: old.depth("jobs") == 50, timeout=60)
    call_api(source, "DELETE", f"parameters/shovel/{name}/back")
    assert (old.drain("jobs"), old.depth("added"), new.depth("jobs")) == (numbered(50), 0, 0)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_million_messages_arrive_in_order_through_kills(redmq, migrate, old, new):
    bodies = [body.ljust(100) for body in numbered(1_000_000)]
    old.fill("jobs", bodies, {"x-queue-mode": "lazy"})
    for left in 0.8, 0.5, 0.2:
        process = redmq.start(*migrate)
        wait_until(lambda left=left: old.depth("jobs") < left * len(bodies), timeout=600)
        process.kill()
    [row] = redmq.json(*migrate)["queues"]
    assert (row["in_rabbitmq"], row["in_redmq"]) == (0, len(bodies))
    in_order = new.drain("jobs") == bodies
    assert in_order
