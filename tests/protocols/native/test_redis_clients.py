"""Ordinary Redis clients, on their default settings."""

import json
import subprocess

import pytest
import redis

from redmq_server.protocols.native import COMMANDS
from tests.protocols.native.helpers import Raw
from tests.support.channels import counts, listed, waiting
from tests.support.wait import wait_until


@pytest.fixture(params=[{}, {"protocol": 2}], ids=["default", "resp2"])
def plain(request, server):
    with redis.Redis("127.0.0.1", server.port, **request.param) as plain:
        yield plain


def redis_cli(server, *words, **options):
    command = ["redis-cli", "-p", str(server.port), *words]
    return subprocess.run(command, capture_output=True, check=True, timeout=60, **options).stdout.decode()


def test_redis_cli_binds_sends_and_receives(server, client, name):
    assert redis_cli(server, "BIND", name, f"topic@{name}.*") == "OK\n"
    sent = redis_cli(server, "-3", "SEND", f"topic@{name}.b", "hello").split()
    assert client.peek(name)[0].id == sent[0]
    assert "hello" in redis_cli(server, "RECEIVE", name, "30", "AUTOACK").splitlines()
    assert counts(client, name) == (0, 0)
    assert redis_cli(server, "SEND", f"direct@{name}", "x").startswith("UNROUTABLE")


def test_redis_cli_pipes_many_sends(server, client, name):
    commands = b"".join(b"*3\r\n$4\r\nSEND\r\n$13\r\n%b\r\n$4\r\n%04d\r\n" % (name.encode(), n) for n in range(5000))
    assert "errors: 0, replies: 5000" in redis_cli(server, "--pipe", input=commands)
    assert waiting(client, name) == [b"%04d" % n for n in range(5000)]


def test_redis_py_sends_receives_and_acks(plain, client, name):
    assert plain.ping()
    sent = plain.execute_command("SEND", name, '{"a": 1}', "KIND", "json", "HEADERS", '{"h": 2}', "PRIORITY", 1)
    assert sent[1:] == [1, [name.encode()], 0]
    assert (client.peek(name)[0].body, client.peek(name)[0].headers) == ({"a": 1}, {"h": 2})
    receipt, address, body, identity, attempt, headers, kind, *_ = plain.execute_command("RECEIVE", name)
    assert (address.decode(), body, identity, attempt, kind) == (f"channel@{name}", b'{"a": 1}', sent[0], 1, b"json")
    assert json.loads(headers) == {"h": 2}
    assert plain.execute_command("ACK", receipt) == 1
    assert counts(client, name) == (0, 0)
    with pytest.raises(redis.ResponseError, match="LOST"):
        plain.execute_command("ACK", receipt)
    assert plain.execute_command("RECEIVE", name, 0) is None


def test_a_transaction_is_refused_whole(plain, client, name):
    with pytest.raises(redis.ResponseError, match="no transactions"):
        plain.pipeline().execute_command("SEND", name, "refused").execute()
    plain.pipeline(transaction=False).execute_command("SEND", name, "sent").execute()
    assert waiting(client, name) == [b"sent"]


def test_an_empty_receive_answers_before_a_default_socket_timeout(plain, name):
    assert plain.execute_command("RECEIVE", name) is None


def test_redis_py_subscribes(plain, client, name):
    with plain.pubsub() as subscriber:
        subscriber.subscribe(f"topic@{name}.#")
        assert subscriber.get_message(timeout=30)["type"] == "subscribe"
        client.send("live", f"topic@{name}.a", mandatory=False)
        message = subscriber.get_message(timeout=30)
        assert (message["channel"], message["data"]) == (f"topic@{name}.#".encode(), b"live")
        subscriber.unsubscribe()
        assert subscriber.get_message(timeout=30)["data"] == 0


def test_any_connection_of_a_pool_can_settle_but_no_other_user(server, client, name):
    client.add_user(name, "pw")
    client.grant(name, configure=".*", write=".*", read=".*")
    client.channel(name, backoff=0).send("job", name)
    with Raw(server.port) as first, Raw(server.port) as second, Raw(server.port) as stranger:
        receipt = first.ask("RECEIVE", name)[0]
        assert stranger.ask("AUTH", name, "pw") == b"OK"
        assert stranger.ask("ACK", receipt).startswith("-LOST")
        assert second.ask("RETRY", receipt, "ERROR", "busy") == b"OK"
        receipt, _, _, _, attempt, *_ = first.ask("RECEIVE", name, 30)
        assert attempt == 2
        assert second.ask("REJECT", receipt, "ERROR", "hopeless") == b"OK"
    letter = wait_until(lambda: listed(client, f"{name}.dead") and client.peek(f"{name}.dead"))[0]
    assert (letter.death.reason, letter.death.error) == ("rejected", "hopeless")


def test_only_a_connection_that_ends_without_quit_costs_an_attempt(server, client, name):
    client.channel(name, backoff=0).send("job", name)
    with Raw(server.port) as raw:
        assert raw.ask("RECEIVE", name)[4] == 1
        assert (raw.ask("QUIT"), raw.read()) == (b"OK", EOFError)
    with Raw(server.port) as raw:
        assert raw.ask("RECEIVE", name, 30)[4] == 1
    with Raw(server.port) as raw:
        assert raw.ask("RECEIVE", name, 30)[4] == 2


def test_a_blocked_receive_ends_with_its_connection(server, client, name):
    client.channel(name)
    with Raw(server.port) as raw:
        raw.write(("RECEIVE", name, 600))
        wait_until(lambda: listed(client, name)["readers"])
    wait_until(lambda: not listed(client, name)["readers"])
    client.send("x", name)
    assert not client.peek(name)[0].redelivered


def test_replies_keep_the_order_of_requests(server, name):
    with Raw(server.port) as raw:
        raw.write(("PING",), ("SEND", name, "a"), ("SEND", name, "b"), ("NOPE",), ("SEND", "@", "c"), ("ECHO", "e"))
        raw.write(("SEND", name, "d"), ("PURGE", name), b"junk\r\n")
        assert raw.read() == b"PONG"
        assert [raw.read()[1], raw.read()[1]] == [1, 1]
        assert [raw.read().split()[0], raw.read().split()[0]] == ["-ERR", "-INVALID"]
        assert [raw.read(), raw.read()[1], raw.read()] == [b"e", 1, 3]
        assert (raw.read().split()[0], raw.read()) == ("-PROTOCOL", EOFError)


def test_a_failed_login_does_not_fall_back_to_guest(server, client, name):
    client.add_user(name, "right")
    client.add_vhost(name)
    client.grant(name, name, configure=".*", write=".*", read=".*")
    with Raw(server.port) as raw:
        assert raw.ask("AUTH", name, "wrong").startswith("-DENIED")
        assert raw.ask("SEND", name, "x").startswith("-DENIED")
        assert raw.ask("HELLO", 3, "AUTH", name, "right")[b"proto"] == 3
        assert raw.ask("SEND", name, "x").startswith("-DENIED")
        assert raw.ask("VHOST", name) == b"OK"
        assert raw.ask("SEND", name, "x")[1] == 1
    assert listed(client, name) is None


def test_the_manual_has_every_command(request):
    manual = (request.config.rootpath / "docs" / "protocol.md").read_text()
    assert [
        cls.__name__ for cls in COMMANDS if f"`{cls.__doc__.splitlines()[0]}`".replace("|", r"\|") not in manual
    ] == []
