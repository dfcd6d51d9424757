import random

import pytest

from redmq_client.protocol.errors import TooLarge
from redmq_client.protocol.wire import Beat, EventParser, Failure, Reply, encode, pack
from redmq_server.protocols.native.resp import HttpRequest, Parser, ProtocolError

COMMANDS = [[b"PING"], [b"SEND", b"topic@a.b", b"*1\r\n$4\r\n\0\xff"], [b"ECHO", b""], [b"X", b"y" * 60, b"z"]]
STREAM = b"".join(pack(*words) for words in COMMANDS)
LIMIT = 64


def parse(chunks, limit=LIMIT):
    def admit(words, length, size):
        if length > limit:
            raise TooLarge

    parser, results = Parser(admit), []
    for chunk in chunks:
        parser.feed(chunk)
        while True:
            try:
                if (words := parser.next()) is None:
                    break
                results.append(words)
            except TooLarge:
                results.append(TooLarge)
                parser.skip()
            except ProtocolError as error:
                return [*results, type(error)]
        assert parser.buffered <= limit + 24
    return results


def cuts(data):
    yield from ([data[:at], data[at:]] for at in range(len(data) + 1))
    yield [bytes([byte]) for byte in data]


def test_commands_are_read_wherever_the_input_is_cut():
    for chunks in cuts(STREAM + b"\r\n" + STREAM):
        assert parse(chunks) == COMMANDS * 2


def test_a_large_command_is_skipped_without_being_buffered():
    for chunks in cuts(STREAM * 2):
        assert parse(chunks, limit=20) == [*COMMANDS[:3], TooLarge] * 2


def test_http_is_known_wherever_it_is_cut():
    for chunks in cuts(b"POST / HTTP/1.1\r\n\r\n" + STREAM):
        assert parse(chunks) == [HttpRequest]


@pytest.mark.parametrize(
    "junk",
    [b"AMQP", b"*0\r\n", b"*-1\r\n", b"*9999\r\n", b"*1\r\n:1\r\n", b"*1\r\n$+1\r\n", b"*1\r\n$1\r\nabc", b"*" * 30],
)
def test_junk_is_an_error(junk):
    assert parse([junk]) == [ProtocolError]


def test_100000_malformed_inputs_are_refused_alike_however_they_are_cut():
    chance = random.Random(1)
    pieces = [b"\r\n", b"*", b"$", b"-", b"9" * 30, b"$99999999999\r\n", b"*4096\r\n", b"GET ", b"\0", b"\xff", b""]
    refused = 0
    for _ in range(100_000):
        data = bytearray(pack(*chance.choice(COMMANDS)))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.randrange(3)] = chance.choice(pieces) or chance.randbytes(2)
        at = chance.randrange(len(data) + 1)
        results = parse([data])
        assert results == parse([data[:at], data[at:]])
        refused += ProtocolError in results
    assert refused > 50_000


def test_the_client_reads_events_wherever_they_are_cut():
    events = [Beat(), Reply(1, b"\r\n$3\r\n")]
    data = b"".join(b"$%d\r\n%b\r\n" % (len(encode(event)), encode(event)) for event in events) + b"-DENIED no\r\n"
    for chunks in cuts(data):
        parser, read = EventParser(), []
        for chunk in chunks:
            parser.feed(chunk)
            read += iter(parser.next, None)
        assert read == [*events, Failure("DENIED", "no")]
