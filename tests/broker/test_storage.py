"""What plain Redis clients see, which docs/storage.md promises."""

import json
from pathlib import Path

import msgspec

from redmq_client import Client
from tests.support.channels import bodies, browse, listed, put, take, waiting
from tests.support.redis import RedisServer
from tests.support.server import Server


def test_blpop_gives_an_element_that_any_messagepack_reader_decodes(server, client, name):
    receipt = client.send({"n": 1}, name, headers={"h": [1]})
    _, element = server.redis().blpop([f"redmq:channel:{{/:{name}}}"], 5)
    version, identity, _, expires, failures, redelivered, priority, size, content = msgspec.msgpack.decode(element)
    assert (version, identity.hex(), expires, failures, redelivered, priority) == (1, receipt.id, 0, 0, False, 0)
    assert (json.loads(content["body"]), size) == ({"n": 1}, len(content["body"]))
    assert (content["kind"], content["headers"], content["key"]) == ("json", {"h": [1]}, name)


def test_a_channel_goes_on_working_beside_a_plain_reader(server, client, name):
    channel = client.channel(name)
    channel.send_many([(0, name), (1, name), (2, name, {"ttl": 3600}), (3, name)])
    server.redis().lpop(f"redmq:channel:{{/:{name}}}")
    assert listed(client, name)["ready"] == 3
    assert bodies(take(channel, 3)) == [1, 2, 3]


def test_a_foreign_item_in_the_list_is_delivered_as_bytes_and_harms_no_neighbour(server, client, name):
    client.send("before", name)
    server.redis().rpush(f"redmq:channel:{{/:{name}}}", b"hello", b"", b"x" * 300)
    client.send("after", name)
    expected = ["before", b"hello", b"", b"x" * 300, "after"]
    assert waiting(client, name) == expected
    assert bodies(take(client.channel(name), 5)) == expected


def test_subscribe_hears_a_broadcast(server, client, name):
    with server.redis().pubsub() as pubsub:
        pubsub.subscribe(f"redmq:live:{{/:{name}}}")
        assert pubsub.get_message(timeout=30)["type"] == "subscribe"
        client.send("news", f"broadcast@{name}")
        assert msgspec.msgpack.decode(pubsub.get_message(timeout=30)["data"])[-1]["body"] == b"news"


def test_names_are_escaped_in_keys(server, client, name):
    client.send("x", ("channel", f"{name} {{a}}:100%"))
    assert server.redis().llen(f"redmq:channel:{{/:{name} %7Ba%7D:100%25}}") == 1


def test_a_plain_channel_has_two_keys_and_no_key_expires(server, client, name):
    put(client.channel(name), range(10))
    redis = server.redis()
    keys = sorted(redis.scan_iter(f"*{name}*"))
    assert keys == [f"redmq:{part}:{{/:{name}}}".encode() for part in ("channel", "state")]
    assert {(key[:6], redis.ttl(key)) for key in redis.scan_iter()} <= {(b"redmq:", -1), (b"redmq:", -2)}


def test_two_databases_of_one_redis_share_nothing(start_server, tmp_path):
    with RedisServer(tmp_path) as redis:
        servers = [start_server(redis=f"{redis.url}/{database}") for database in (0, 3)]
        with Client(servers[0].url) as zero, Client(servers[1].url) as three, zero.listen("broadcast@news") as news:
            three.send_many([("three", "broadcast@news"), ("three", "jobs")])
            zero.send("zero", "broadcast@news")
            assert news.receive(30).body == "zero"
            assert waiting(zero, "jobs") == []
        for server in servers:
            server.stop()


def test_a_later_format_is_refused_untouched(tmp_path):
    with RedisServer(tmp_path) as redis:
        redis.client().set("redmq:format:{%control}", "3")
        assert "storage format 3" in Server(tmp_path, redis=redis).refusal()
        assert redis.client().keys() == [b"redmq:format:{%control}"]


def test_what_format_1_stored_opens_whole(start_server, tmp_path):
    """The fixture is every key that a broker of format 1 left behind. It must never be written again."""
    with RedisServer(tmp_path) as redis:
        for command in json.loads((Path(__file__).parent / "format_1.json").read_text()):
            redis.client().execute_command(*(word.encode("latin-1") for word in command))
        server = start_server(redis=redis)
        with Client(server.url.replace("//", "//ann:secret@")) as client:
            client.send("new", "orders@eu.paid")
            assert waiting(client, "paid") == ["urgent", "plain", {"ttl": True}, "new", b"delayed"]
            assert [(dead.body, dead.death.error) for dead in browse(client, "paid.dead")] == [("bad", "why")]
            assert listed(client, "paid")["options"]["max_attempts"] == 3
        server.stop()
