"""Reading streams: offsets, cursors, retention, and carrying on after a lost connection."""

import time
from datetime import UTC, datetime

import pytest
import redis

from redmq_client import Client, Conflict, DeliveryLost, Invalid, NotFound, Overtaken
from tests.support.channels import bodies, listed, put, waiting
from tests.support.wait import wait_until


@pytest.fixture
def events(client, name):
    """A stream of ten messages, whose bodies are their offsets."""
    with client.stream(name) as stream:
        put(stream, range(10))
        yield stream


def acked(messages):
    seen = []
    for message in messages:
        assert message.offset == message.body
        seen.append(message.body)
        message.ack()
    return seen


def cursors(client, name):
    return {row["name"]: (row["offset"], row["lag"]) for row in client.cursors(name)}


def test_a_read_starts_where_it_is_told_and_takes_nothing_away(events, client, name):
    assert acked(events.read("first", idle=0)) == list(range(10))
    assert acked(events.read(7, limit=2)) == [7, 8]
    assert acked(events.read("last", limit=1)) == [9]
    time.sleep(0.01)
    moment = datetime.now(UTC)
    time.sleep(0.01)
    fresh = events.read(limit=1)
    events.send(10, name)
    assert acked(fresh) == acked(events.read(moment, idle=0)) == [10]
    row = listed(client, name)
    assert (row["kind"], row["ready"], row["first_offset"], row["next_offset"]) == ("stream", 11, 0, 11)


def test_a_long_read_needs_no_acks(client, name):
    with client.stream(name) as stream:
        put(stream, range(5000))
        assert [message.offset for message in stream.read(0, limit=5000)] == list(range(5000))


def test_acks_move_a_cursor_and_the_start_counts_only_while_it_is_new(events, client, name):
    assert acked(events.read(2, "billing", limit=3)) == [2, 3, 4]
    assert cursors(client, name) == {"billing": (5, 5)}
    assert bodies(events.read("first", "billing", limit=2)) == [5, 6]
    batch = list(events.read("first", "billing", limit=2))
    assert acked(reversed(batch)) == [6, 5]
    events.flush()
    assert cursors(client, name) == {"billing": (7, 3)}
    wait_until(lambda: not client.cursors(name)[0]["active"])
    assert [client.delete_cursor(name, "billing"), client.delete_cursor(name, "billing")] == [True, False]


def test_a_second_reader_of_a_cursor_stands_by(events, other, name, background):
    messages = iter(events.read("first", "billing"))
    next(messages).ack()
    second = background(acked, other.stream(name).read("first", "billing", limit=8))
    next(messages).ack()
    wait_until(lambda: listed(other, name)["readers"] == 2)
    messages.close()
    assert second.result() == list(range(2, 10))


@pytest.mark.parametrize("cursor", [None, "billing"])
def test_a_message_that_is_retried_is_read_again_before_the_rest(events, cursor):
    seen = []
    for message in events.read(7, cursor, limit=4):
        seen.append(message.offset)
        if seen == [7, 8]:
            message.retry(delay=0.01)
        else:
            message.reject() if message.offset == 7 else message.ack()
    assert seen == [7, 8, 8, 9]


@pytest.mark.parametrize("cursor", [None, "billing"])
def test_a_reader_that_was_overtaken_is_told_and_then_goes_on_from_the_oldest(client, name, cursor):
    with client.stream(name, prefetch=4) as stream:
        put(stream, range(10))
        seen = []
        with pytest.raises(Overtaken) as caught:
            for message in stream.read(0, cursor):
                if not seen:
                    client.purge(name)
                    put(stream, [10, 11])
                seen += acked([message])
        assert seen == list(range(len(seen)))
        assert caught.value.missed == 10 - len(seen) > 0
        assert acked(stream.read(cursor=cursor, idle=0)) == [10, 11]


def test_a_cursor_that_is_overtaken_as_its_loop_ends_is_told_by_the_next_read(client, name):
    with client.stream(name, prefetch=4) as stream:
        put(stream, range(10))
        messages = iter(stream.read(0, "billing"))
        next(messages).ack()
        client.purge(name)
        stream.send(10, name)
        next(messages).ack()
        next(messages).ack()
        wait_until(lambda: cursors(client, name)["billing"] == (10, 1))
        messages.close()
        with pytest.raises(Overtaken) as caught:
            acked(stream.read(cursor="billing", idle=0))
        assert caught.value.missed == 7
        assert acked(stream.read(cursor="billing", idle=0)) == [10]


@pytest.mark.parametrize("cursor", [None, "billing"])
def test_a_read_carries_on_after_a_lost_connection_with_nothing_missed_or_repeated(connect, proxy, other, name, cursor):
    # Were the rest all read ahead at the last cut, no later reader would repeat its acks.
    with connect(proxy.url).stream(name, prefetch=20) as stream:
        messages, seen = stream.read(cursor=cursor, limit=300), []
        proxy.cut()
        put(other.stream(name), range(300))
        for message in messages:
            if message.offset in (0, 100, 101, 250):
                proxy.cut()
                time.sleep(0.03 * (message.offset % 2))
            seen += acked([message])
    assert seen == list(range(300))
    assert cursors(other, name) == ({cursor: (300, 0)} if cursor else {})


@pytest.mark.parametrize("cursor", [None, "billing"])
@pytest.mark.parametrize(("before", "after"), [(0, 9), (3, 9), (3, 2)])
def test_a_stream_that_was_declared_again_is_read_from_its_start(connect, proxy, other, name, cursor, before, after):
    put(other.stream(name), range(4))
    messages = iter(connect(proxy.url).stream(name).read(cursor=cursor, limit=before + after))
    put(other.stream(name), range(4, 4 + before))
    assert acked(next(messages) for _ in range(before)) == list(range(4, 4 + before))
    proxy.stall()
    other.delete_channel(name)
    put(other.stream(name), range(after))
    proxy.cut()
    proxy.resume()
    assert [message.body for message in messages] == list(range(after))


def test_an_ack_that_no_later_reader_could_repeat_is_reported(connect, proxy, other, name):
    stream = connect(proxy.url).stream(name)
    stream.send(0, name)
    (message,) = stream.read(0, "billing", limit=1)
    proxy.cut()
    with pytest.raises(DeliveryLost):
        message.ack()
        stream.flush()


def test_mistakes_are_named(events, client, name):
    for start in "oldest", -1, 1.5, True, 11:
        with pytest.raises(Invalid):
            list(events.read(start, idle=0))
    with pytest.raises(Invalid, match="cursor"):
        events.read(cursor="")
    with pytest.raises(Invalid, match="stream"):
        client.channel(name).receive(1)
    client.channel(f"{name}.plain")
    for create in True, False:
        with pytest.raises(Conflict):
            client.stream(f"{name}.plain", create=create)
    with pytest.raises(NotFound):
        client.stream(f"{name}.missing", create=False)


def test_a_user_who_may_only_read_opens_a_stream_that_exists(server, other, name):
    other.stream(name).send(0, name)
    other.add_user(name, "secret")
    other.grant(name, read=name)
    with Client(f"redmq://{name}:secret@127.0.0.1:{server.port}") as reader:
        assert acked(reader.stream(name, create=False).read("first", "mine", idle=0)) == [0]


def test_a_replay_goes_on_from_where_it_stopped(events, client, name):
    reports = []
    assert client.replay_stream(name, f"{name}.copy", 6, progress=reports.append)["replayed"] == 4
    events.send(10, name)
    assert client.replay_stream(name, f"{name}.copy")["resumed"]
    client.replay_stream(name, f"{name}.copy", "last", again=True)
    assert waiting(client, f"{name}.copy") == [6, 7, 8, 9, 10, 10]
    assert reports[-1]["total"] == 4


def test_a_plain_client_reads_a_page_at_a_time(server, other, name):
    put(other.stream(name), range(3))
    with redis.Redis(port=server.port) as plain:
        offset, messages, generation = plain.execute_command("READ", name, "first", 2)
        assert (offset, [message[1] for message in messages]) == (2, [b"0", b"1"])
        assert plain.execute_command("READ", name, 3) == [3, [], generation]
