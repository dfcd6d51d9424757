import base64
import os
import signal
from pathlib import Path

import pytest

from tests.support.wait import wait_until

HOSTILE = "\x1b]0;title\x07\x9b2J\u202eé\nnext"
ESCAPED = r"\x1b]0;title\x07\x9b2J\u202eé\nnext"


def test_count_takes_no_more_than_that(redmq, client, name):
    client.send_many((str(n), name) for n in range(300))
    assert redmq("receive", name, "--count", "100").stdout.split() == [b"%d" % n for n in range(100)]
    rest = client.peek(name, 0, 1000)
    assert [message.body for message in rest] == [str(n) for n in range(100, 300)]
    assert not any(message.redelivered for message in rest)


def test_what_a_closed_pipe_did_not_take_stays_and_costs_no_attempt(redmq, client, name):
    receiver = redmq.start("receive", name)
    client.send("first", name)
    assert receiver.stdout.readline() == b"first\n"
    receiver.stdout.close()
    client.send_many((str(n), name) for n in range(50))
    assert receiver.wait(30) == 128 + signal.SIGPIPE
    assert b"Error" not in receiver.stderr.read()
    assert [(each.body, each.attempt) for each in client.peek(name, 0, 100)] == [(str(n), 1) for n in range(50)]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_an_error_and_takes_nothing(redmq, client, name, waiting):
    client.send("kept", name)
    with Path("/dev/full").open("wb") as full:
        receiver = redmq.start("receive", name, stdout=full)
    assert receiver.wait(30) == 1
    assert receiver.stderr.read() == b"Error: [Errno 28] No space left on device\n"
    assert waiting(name) == ["kept"]


def test_a_closed_output_is_an_error_and_takes_nothing(redmq, client, name):
    client.send("kept", name)
    receiver = redmq.start("receive", name, preexec_fn=lambda: os.close(1))
    assert receiver.wait(30) == 1
    assert b"Bad file descriptor" in receiver.stderr.read()
    assert [(each.body, each.attempt) for each in client.peek(name)] == [("kept", 1)]


@pytest.mark.parametrize("blocked", [False, True], ids=["flowing", "blocked"])
def test_a_signal_neither_loses_nor_doubles_a_message(redmq, client, name, waiting, blocked):
    bodies = [f"{n:099}" for n in range(3000)]
    client.send_many((body, name) for body in bodies)
    receiver = redmq.start("receive", name)
    printed = receiver.stdout.readline()
    receiver.terminate()
    if blocked:
        receiver.wait(30)
    printed += receiver.stdout.read()
    assert receiver.wait(30) == 128 + signal.SIGTERM
    assert printed.decode().split() + waiting(name) == bodies


def test_bytes_pass_unchanged_through_a_pipe(redmq, client, name):
    client.send_many([(HOSTILE, name), (b"\xff\x00\r", name), ({"a": 1}, name)])
    assert redmq("receive", name, "--count", "3").stdout == HOSTILE.encode() + b'\n\xff\x00\r\n{"a":1}\n'


def test_a_terminal_gets_text_that_cannot_drive_it(redmq, client, name):
    channel = name + HOSTILE
    client.send_many([(HOSTILE, channel), (b"\xff\x1b", channel), (HOSTILE, channel)])
    assert ESCAPED in redmq.on_terminal("peek", channel)
    assert name + ESCAPED in redmq.on_terminal("channels")
    assert redmq.on_terminal("receive", channel, "--count", "2") == f"{ESCAPED}\n\\xff\\x1b\n"
    assert redmq.on_terminal("receive", channel, "--count", "1", "--json").removesuffix("\n").isprintable()


def test_json_marks_a_body_that_is_not_text(redmq, client, name):
    receipt = client.send(b"\xff\xfe", name, headers={"n": 1})
    [message] = redmq.json_lines("receive", name, "--count", "1")
    assert (base64.b64decode(message["body"]), message["encoding"]) == (b"\xff\xfe", "base64")
    assert (message["id"], message["address"], message["attempt"]) == (receipt.id, f"channel@{name}", 1)


def test_receive_says_when_it_created_a_channel(redmq, name):
    result = redmq("receive", name, "--idle", "0")
    assert (result.stdout, result.stderr) == (b"", f"Created the channel '{name}'.\n")


def test_a_reader_is_told_when_its_channel_is_deleted(redmq, client, name):
    receiver = redmq.start("receive", name)
    wait_until(lambda: any(each["name"] == name and each["readers"] for each in client.channels()))
    client.delete_channel(name)
    assert receiver.wait(30) == 1
    assert b"deleted" in receiver.stderr.read()


def test_listen_prints_copies_and_takes_nothing(redmq, client, name, waiting):
    client.bind(f"topic@{name}.#", channel=name)
    listener = redmq.start("listen", f"topic@{name}.*", "--count", "1", "--with-address")
    assert listener.stderr.readline().startswith(b"Listening")
    client.send_many([("missed", f"topic@{name}.a.b"), ("heard", f"topic@{name}.a")])
    assert listener.communicate(timeout=30)[0].decode() == f"topic@{name}.a\theard\n"
    assert waiting(name) == ["missed", "heard"]


def test_an_address_in_place_of_a_channel_gets_advice(redmq, name):
    assert "`redmq bind`" in redmq("receive", f"topic@{name}", "--idle", "0").stderr
