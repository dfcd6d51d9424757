"""A long argument is gathered in the pieces in which it comes."""

import itertools
import random

import pytest

from redmq_client.protocol.wire import pack
from redmq_server.protocols.native.resp import Parser


@pytest.mark.parametrize("seed", range(8))
def test_it_is_whole_wherever_the_input_is_cut(seed):
    chance = random.Random(seed)
    commands = [[b"SEND", chance.randbytes(size), b"x"] for size in (2**18, 2**20 + 1, 5, 2**19)]
    data, parser, found = b"".join(pack(*words) for words in commands), Parser(lambda *_: None), []
    ends = {data.index(words[1]) + len(words[1]) + chance.randrange(3) for words in commands}
    cuts = sorted({0, len(data), *ends, *chance.sample(range(len(data)), 40)})
    for start, stop in itertools.pairwise(cuts):
        parser.feed(data[start:stop])
        found += iter(parser.next, None)
    assert found == commands
    assert (parser.consumed, parser.buffered) == (len(data), 0)
