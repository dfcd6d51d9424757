"""The core's timers, on a clock that the test moves, against a broker that the test plays."""

import msgspec
import pytest

from redmq_client import AccessDenied, DeliveryLost, Message, Unavailable
from redmq_client.core.connection import Connection
from redmq_client.core.read_ahead import ReadAhead
from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Content, Element
from redmq_client.url import locate


class Script:
    """A driver with no socket."""

    def __init__(self):
        self.now = 100.0
        self.commands = []
        self.freeze_in_next_write = 0
        self.connection = Connection(locate("redmq://127.0.0.1"), 30, self, lambda: self.now)
        self.connection.connected()
        self.say(wire.Welcome(bytes(8), 1000, 1000))

    def flush(self):
        self.now += self.freeze_in_next_write
        self.freeze_in_next_write = 0
        output = self.connection.writer.output
        while output:
            words = []
            for _ in range(self._length(output)):
                length = self._length(output)
                words.append(bytes(output[:length]))
                del output[: length + 2]
            self.commands.append(words)

    def flush_soon(self):
        pass

    def catch_up(self):
        pass

    def say(self, event):
        data = wire.encode(event)
        self.connection.feed(b"$%d\r\n%b\r\n" % (len(data), data))

    def wait(self, seconds, answering=True):
        for _ in range(seconds):
            self.now += 1
            if answering:
                self.say(wire.Beat())
            self.connection.writer.run_deferred()
            self.connection.tick()
            self.flush()

    def loop(self, count):
        """A loop that has been sent `count` messages."""
        self.readers = self.connection.channel_readers("jobs")
        loop = ReadAhead(self.readers, self.connection.clock, Message, count)
        filling = loop.fill()
        while next(filling).ready():
            pass
        elements = [Element(1, bytes(16), 0, 0, 0, False, 0, 0, Content("channel", "jobs", b""))] * count
        self.say(wire.Delivery(1, memoryview(wire.encode(elements))))
        assert list(filling) == []
        return loop

    def reports(self):
        self.flush()
        return [msgspec.msgpack.decode(c[1], type=wire.Report) for c in self.commands if c[0] == b"MUXREPORT"]

    def calls(self):
        self.flush()
        return [words[2] for words in self.commands if words[0] == b"MUXCALL"]

    @staticmethod
    def _length(output):
        line = output[: output.index(b"\r\n")]
        del output[: len(line) + 2]
        return int(line[1:])


@pytest.fixture
def script():
    return Script()


def test_a_fast_loop_gathers_reports_but_never_passes_the_reach_that_it_has_written(script):
    loop = script.loop(1000)
    for tag in range(1, 1001):
        script.now += 2e-6
        loop.take().ack()
        written = msgspec.msgpack.decode(script.commands[-1][1], type=wire.Report)
        assert tag <= written.reach <= tag + 64
    assert len(script.reports()) < 25


def test_a_slow_loop_reaches_no_further_than_the_message_in_hand(script):
    loop = script.loop(20)
    for tag in range(1, 21):
        script.now += 0.005
        loop.take()
        assert script.reports()[-1].reach == tag


def test_a_long_job_keeps_its_prefetch_for_as_long_as_the_client_shows_life(script):
    loop = script.loop(5)
    loop.take()
    script.wait(60)
    assert loop.take()
    assert script.commands.count([b"MUXPING"]) == 30


@pytest.mark.parametrize("first", ["take", "ack", "tick"])
def test_after_a_freeze_the_read_ahead_is_given_up_and_the_ack_counts(script, first):
    loop = script.loop(5)
    message = loop.take()
    script.now += wire.RECALL_SECONDS
    {"take": loop.take, "ack": message.ack, "tick": script.connection.tick}[first]()
    assert loop.take() is None
    message.ack()
    script.connection.writer.run_deferred()
    assert (script.reports()[-1].handed, script.reports()[-1].acks) == (1, [(1, 1)])
    assert script.calls() in ([b"MUXSTOP"], [b"MUXCLOSE"])


def test_a_message_whose_report_was_caught_by_the_freeze_is_released_and_not_run(script):
    loop = script.loop(1)
    script.freeze_in_next_write = wire.RECALL_SECONDS
    assert loop.take() is None
    assert [(nack.tag, nack.kind) for nack in script.reports()[-1].nacks] == [(1, "release")]
    script.say(wire.Recalled(1, 0))
    script.readers.losses.check()


def test_a_message_whose_report_finds_the_connection_gone_does_not_count_as_taken(script):
    loop = script.loop(1)
    script.connection.writer.flush = lambda: script.connection.disconnected(ConnectionResetError())
    (reader,) = script.readers.readers
    assert loop.take() is None
    assert reader.given == 0


def test_a_loop_that_keeps_up_writes_one_report_for_each_message_unless_a_group_waits(script):
    def keep_up(group):
        before = len(script.reports())
        for _ in range(10):
            filling = loop.fill()
            while next(filling).ready():
                pass
            element = Element(1, bytes(16), 0, 0, 0, False, 0, 0, Content("channel", "jobs", b"", group=group))
            script.say(wire.Delivery(1, memoryview(wire.encode([element]))))
            assert list(filling) == []
            script.now += 1e-4
            loop.take().ack()
        return len(script.reports()) - before

    loop = script.loop(100)
    while message := loop.take():
        message.ack()
    keep_up(None)
    assert (keep_up(None), keep_up("a")) == (10, 19)


def test_what_was_run_while_the_network_was_silent_is_reported_as_lost(script):
    loop = script.loop(5)
    for _ in range(3):
        loop.take().ack()
    script.say(wire.Recalled(1, 1))
    assert loop.take() is None
    with pytest.raises(DeliveryLost, match="up to 2 "):
        script.readers.losses.check()


def test_a_single_active_reader_keeps_its_turn_through_a_freeze(script):
    loop = script.loop(5)
    script.say(wire.Sole(1))
    script.now += 3600
    script.connection.tick()
    assert loop.take()
    assert script.calls() == []


def test_a_loop_does_not_take_a_broker_that_cannot_look_for_an_empty_channel(script):
    loop = ReadAhead(script.connection.channel_readers("jobs"), script.connection.clock, Message, None, idle=0)
    filling = loop.fill()
    while b"MUXGET" not in script.calls():
        next(filling)
    script.wait(31)
    failure = wire.Failure.of(Unavailable("the archive is away"))
    script.say(wire.Ended(1, failure))
    script.say(wire.Reply(2, None, failure))
    with pytest.raises(Unavailable, match="archive"):
        next(filling)


def test_a_silent_broker_is_given_up_but_not_for_time_spent_frozen(script):
    script.connection.calls.start(b"CHANNELS")
    script.now += 3600
    script.wait(8, answering=False)
    with pytest.raises(TimeoutError):
        script.wait(1, answering=False)


def test_a_call_waits_for_a_broker_as_long_as_the_timeout(script):
    script.connection.disconnected(ConnectionResetError())
    call = script.connection.calls.start(b"CHANNELS")
    script.wait(30, answering=False)
    assert not call.done
    script.wait(1, answering=False)
    assert isinstance(call.error, Unavailable)


def test_a_refused_login_is_tried_ever_more_slowly(script):
    connection, pauses = script.connection, []
    connection.disconnected(ConnectionResetError())
    for _ in range(20):
        connection.connected()
        connection.disconnected(AccessDenied("login refused"))
        pauses.append(connection.dialer.pause())
    assert connection.wanted
    assert pauses[0] >= 0.5
    assert all(5 <= pause <= 10 for pause in pauses[4:])
