import re
import signal

import click
import pytest

from redmq_client import Client
from redmq_server.cli.line_sender import LineSender
from tests.cli.conftest import Redmq
from tests.support.wait import wait_until


def test_a_log_piped_through_a_topic_exchange_survives_a_killed_broker(start_server):
    server = start_server()
    redmq = Redmq(server.url)
    actions = ["status", "install", "configure", "upgrade", "status", "trigproc", "remove"]
    log = [f"2026-03-01 10:{n % 60:02}:00 {actions[n * n % 13 % 7]} libdémo{n}:arm64 1.{n}\n" for n in range(5000)]
    redmq("declare", "exchange", "dpkg", "topic")
    redmq("bind", "changes", "dpkg@install")
    redmq("bind", "changes", "dpkg@upgrade")
    redmq("bind", "states", "dpkg@status")

    sent = redmq("send", "dpkg@", "--key-regex", r"^\S+ \S+ (\w+)", "--allow-unroutable", stdin="".join(log).encode())
    server.kill()
    server.start()

    changes = [line for line in log if line.split()[2] in ("install", "upgrade")]
    states = [line for line in log if line.split()[2] == "status"]
    others = len(log) - len(changes) - len(states)
    assert changes and states and others
    assert sent.stderr == f"Sent 5,000 messages, of which {others:,} reached no channel.\n"
    assert redmq("receive", "changes", "--idle", "0.1").stdout.decode() == "".join(changes)
    assert redmq("receive", "states", "--idle", "0.1").stdout.decode() == "".join(states)


def test_send_says_when_it_created_a_channel(redmq, name, waiting):
    assert redmq("send", name, "one").stderr == f"Created the channel '{name}'.\nSent to 1 channel.\n"
    assert redmq("send", name, "").stderr == "Sent to 1 channel.\n"
    assert waiting(name) == ["one", ""]


def test_lines_arrive_as_text_or_else_as_their_bytes(redmq, name, waiting):
    result = redmq("send", name, stdin=b"\xef\xbb\xbfcaf\xc3\xa9\r\ncaf\xe9\r\n\r\nlast")
    assert result.stderr == f"Created the channel '{name}'.\nSent 4 messages.\n"
    assert waiting(name) == ["café", b"caf\xe9", "", "last"]


def test_a_whole_file_passes_unchanged(redmq, name):
    data = bytes(range(256)) * 1000 + b"\r\n"
    redmq("send", name, "--whole", stdin=data)
    assert redmq("receive", name, "--count", "1", "--no-newline").stdout == data


def test_options_reach_the_message(redmq, client, name):
    redmq("send", name, "late", "--delay", "3600")
    redmq("send", name, "plain")
    options = ["--json", "-H", "text=1", "-H", "number:=1", "-H", "sum=a=b", "--priority", "3", "--dedupe", "k"]
    redmq("send", name, '{"a": [1]}', *options)
    assert "duplicate" in redmq("send", name, '{"a": [2]}', *options).stderr
    first, second = redmq.json_lines("receive", name, "--idle", "0.1")
    assert (first["body"], first["headers"]) == ({"a": [1]}, {"text": "1", "number": 1, "sum": "a=b"})
    assert second["body"] == "plain"

    redmq("send", f"{name}.short", "stale", "--ttl", "0.01")
    with client.channel(f"{name}.short.dead") as dead:
        assert dead.receive(30).death.reason == "expired"


def test_a_slow_pipe_is_sent_as_it_comes_and_accounted_for_when_stopped(redmq, client, name):
    sender = redmq.start("send", name)
    with client.channel(name) as channel:
        for line in "one", "two":
            sender.stdin.write(f"{line}\nunfinished ".encode())
            assert channel.receive(30).body.endswith(line)
    sender.send_signal(signal.SIGTERM)
    assert sender.wait(30) == 130
    account = r"Interrupted. Sent: lines (1-2\.|1\. Outcome unknown: lines 2\.) Not sent: lines 3 onwards\.\n"
    assert re.fullmatch(account, sender.stderr.read().decode())


def test_a_failure_ends_it_while_the_pipe_is_still_open(redmq, name):
    sender = redmq.start("send", f"direct@{name}")
    sender.stdin.write(b"one\n")
    assert wait_until(sender.poll) == 1


def test_lines_that_a_dead_broker_never_answered_have_an_unknown_outcome(start_server):
    server = start_server()

    def batches():
        yield [b"one", b"two"]
        server.kill()
        yield [b"three", b"four"]

    with Client(server.url, timeout=3) as client, pytest.raises(click.ClickException) as failure:
        LineSender(client, ("channel", "a"), None, False, {"mandatory": True}).run(batches())
    assert failure.value.message.endswith("Sent: lines 1-2. Outcome unknown: lines 3-4. Not sent: lines 5 onwards.")


def test_an_unroutable_line_stops_it_with_an_exact_account(redmq, client, name, waiting):
    client.bind(f"direct@{name}.good", channel=name)
    lines = [f"{'bad' if n in (1500, 1502, 1503) else 'good'} {n}" for n in range(1, 9001)]
    error = redmq.fails("send", f"direct@{name}.", "--key-regex", r"\w+", stdin="\n".join(lines).encode())

    assert error.startswith("Error: line 1500: ") and "--allow-unroutable" in error
    last = int(re.search(r"Sent: lines 1-1499, 1501, 1504-(\d+)\. ", error)[1])
    assert error.endswith(f"Not sent: lines 1500, 1502-1503, {last + 1} onwards.")
    assert waiting(name) == [line for line in lines[:last] if line.startswith("good")]


def test_a_line_with_no_key_stops_it_or_is_skipped(redmq, client, name, waiting):
    client.bind(f"topic@{name}.#", channel=name)
    arguments = "send", f"topic@{name}.", "--key-regex", r"(\d)-(\d)"
    error = redmq.fails(*arguments, stdin=b"1-2\nnone\n3-4\n")
    assert "line 2: --key-regex does not match" in error
    assert error.endswith("Sent: lines 1. Not sent: lines 2 onwards.")

    assert "Skipped 1 line" in redmq(*arguments, "--allow-unroutable", stdin=b"none\n3-4\n").stderr
    assert "Skipped 2 lines" in redmq(*arguments, stdin=b"5-6\n\n \r\n").stderr
    assert [message.key for message in client.peek(name)] == [f"{name}.1.2", f"{name}.3.4", f"{name}.5.6"]


def test_a_line_that_is_not_json_is_named(redmq, name, waiting):
    error = redmq.fails("send", name, "--json", stdin=b'{"a": 1}\n\n[2]\n{"a"\n4\n')
    assert "line 4: " in error and error.endswith("Sent: lines 1-3. Not sent: lines 4 onwards.")
    assert waiting(name) == [{"a": 1}, [2]]


def test_an_over_long_line_is_refused_and_nothing_after_it_is_sent(redmq, client, name, waiting):
    for excess in 1, 2**21:
        error = redmq.fails("send", name, stdin=b"one\n" + b"x" * (client.max_body_bytes + excess) + b"\nthree\n")
        assert "line 2: " in error and "limit" in error
        assert error.endswith("Sent: lines 1. Not sent: lines 2 onwards.")
    assert waiting(name) == ["one", "one"]


def test_a_full_channel_names_the_lines_that_others_stored(redmq, client, name):
    client.channel(f"{name}.small", max_length=2).close()
    for channel in name, f"{name}.small":
        client.bind(f"direct@{name}", channel=channel)
    error = redmq.fails("send", f"direct@{name}", stdin=b"1\n2\n3\n")
    assert error.endswith("Sent: lines 1-2. Stored on only some channels: lines 3. Not sent: lines 4 onwards.")
