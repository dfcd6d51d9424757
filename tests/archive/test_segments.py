"""A segment's file gives back exactly what was sealed in it, or says that it cannot."""

import pytest

from redmq_server.store.archive import BadSegment, segment

NAME = segment.name_of(b"{/:orders}", "0a1b2c", 7)
ITEMS = [b"", b"first" * 40, bytes(range(256))]


def test_it_is_compressed_and_comes_back_whole():
    assert segment.unseal(NAME, segment.seal(NAME, ITEMS)) == ITEMS
    assert len(segment.seal(NAME, [b"the same again"] * 1000)) < 1000


def test_no_changed_byte_gives_other_messages():
    data, noticed = segment.seal(NAME, ITEMS), 0
    for at in range(len(data)):
        try:
            assert segment.unseal(NAME, data[:at] + bytes([data[at] ^ 0x21]) + data[at + 1 :]) == ITEMS
        except BadSegment as error:
            noticed += NAME in str(error)
    assert noticed > len(data) - 5


def test_a_file_that_is_cut_anywhere_is_damaged():
    data = segment.seal(NAME, ITEMS)
    for length in range(len(data)):
        with pytest.raises(BadSegment, match="damaged"):
            segment.unseal(NAME, data[:length])


def test_another_segments_file_is_damaged():
    with pytest.raises(BadSegment, match="it holds"):
        segment.unseal(NAME.replace("-7", "-8"), segment.seal(NAME, ITEMS))


def test_a_channels_name_never_reaches_a_path():
    assert segment.NAME.fullmatch(segment.name_of("{/:../../é\n}".encode() * 50, "0a1b2c", 1))
