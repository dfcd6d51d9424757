"""The program as a whole: its errors, its start-up, and the commands that need no set-up."""

import socket
import subprocess
import sys

import pytest
from redis import Redis

from redmq_server.cli.group import MODULES
from tests.support.pages import ROOT
from tests.support.redis import free_port


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["recieve", "a"], "Did you mean 'receive'?"),
        (["send"], "Missing argument 'ADDRESS'"),
        (["send", "topik@a", "x"], "topic"),
        (["send", "@a", "x"], "no exchange before its '@'"),
        (["send", b"caf\xe9", "x"], "not valid UTF-8"),
        (["send", "a", "x", "-H", "novalue"], "'novalue' is not NAME=TEXT"),
        (["send", "a", "x", "--delay", "5w"], "'5w' is not a duration"),
        (["send", "a", "{", "--json"], "not JSON"),
        (["send", "topic@", "--key-regex", "("], "unterminated subpattern"),
        (["send", "a", "--dedupe", "k"], "every line but the first"),
        (["peek", "no\x1b[2Jsuch"], r"no\x1b[2Jsuch"),
        (["import", "no-such-file"], "No such file"),
    ],
)
def test_a_mistake_is_one_line_that_names_its_cause(redmq, arguments, cause):
    assert cause in redmq.fails(*arguments)


def test_a_missing_broker_is_named_without_the_password(redmq):
    port = free_port()
    error = redmq.fails("channels", "--url", f"redmq://ann:secret@127.0.0.1:{port}")
    assert str(port) in error and "secret" not in error


def test_a_command_waits_for_a_broker_that_has_yet_to_open_its_port(redmq):
    port = free_port()
    command = redmq.start("channels", "--url", f"redmq://127.0.0.1:{port}")
    with pytest.raises(subprocess.TimeoutExpired):
        command.wait(1.5)
    with socket.create_server(("127.0.0.1", port)) as listening:
        listening.settimeout(30)
        with listening.accept()[0] as connection:
            assert b"MUX" in connection.recv(2**16)


def test_help_and_the_manual_list_every_command(redmq):
    listed = redmq("--help").stdout.decode().partition("Commands:\n")[2]
    assert [line.split()[0] for line in listed.splitlines()] == list(MODULES)
    manual = (ROOT / "docs" / "cli.md").read_text()
    assert [command for command in MODULES if f"`{command}" not in manual] == []


def test_send_loads_none_of_the_server():
    code = "import sys, redmq_server.cli.send; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"twisted", "redis", "rich", "asyncio"}.isdisjoint(loaded)


def test_call_prints_a_commands_answer(redmq):
    assert redmq("call", "PING").stdout == b"PONG\n"


def test_redis_url_reaches_the_private_redis(redmq, server, client, name, topology, tmp_path):
    assert "redmq serve" in redmq.fails("redis-url", "--data-dir", tmp_path)
    if topology == "single":
        client.send("hello", name)
        with Redis.from_url(redmq("redis-url", "--data-dir", server.data_dir).stdout.decode().strip()) as redis:
            assert redis.llen(f"redmq:channel:{{/:{name}}}") == 1


def test_demo_routes_through_every_handler_and_a_plugin(redmq):
    lines = [" ".join(line.split()) for line in redmq("demo").stdout.decode().splitlines()]
    assert {
        "send 'hello' to inbox -> inbox",
        "send 'disk full' to direct@error -> archive, pager",
        "send 'order 17 paid' to fanout@ -> billing, shipping",
        "send 'cat' to topic@lazy.orange.cat -> lazy, orange",
        "send 'invoice' to headers@ format=pdf -> printer",
        "send 'we are live' to broadcast@news -> 2 listeners",
        "send {'total': 2500} to orders@eu -> review",
    } <= set(lines)
    assert {line.split()[-1] for line in lines if line.startswith("send 'login'")} == {"worker-1", "worker-2"}
