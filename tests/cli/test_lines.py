"""Standard input gives the same lines however it was saved and however it is cut into reads."""

import io

import pytest

from redmq_server.cli.lines import BadLine, read_lines

BOM = b"\xef\xbb\xbf"


def lines_of(data, size, max_bytes=100):
    stream = io.BytesIO(data)
    return [line for lines in read_lines(lambda _: stream.read(size), max_bytes) for line in lines]


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"", []),
        (BOM, []),
        (b"\n", [b""]),
        (b"one\ntwo\n", [b"one", b"two"]),
        (b"one\ntwo", [b"one", b"two"]),
        (b"one\r\n\r\ntwo\r\n", [b"one", b"", b"two"]),
        (BOM + b"one\r\ntwo", [b"one", b"two"]),
        (b"one\n" + BOM + b"two\n", [b"one", BOM + b"two"]),
        (b"caf\xe9\n\x00\ta\rb \n", [b"caf\xe9", b"\x00\ta\rb "]),
    ],
)
def test_lines_do_not_depend_on_where_reads_end(data, lines):
    for size in range(1, len(data) + 2):
        assert lines_of(data, size) == lines


def test_a_line_at_the_limit_is_whole_despite_its_mark_and_ending():
    assert lines_of(BOM + b"x" * 100 + b"\r\n", 1) == [b"x" * 100]


def test_an_endless_line_is_refused_soon_after_the_limit():
    reads = iter([b"first\n", *[b"x" * 60] * 5])
    lines = read_lines(lambda _: next(reads), 100)
    assert next(lines) == [b"first"]
    with pytest.raises(BadLine, match="limit of 100 bytes"):
        next(lines)
    assert len(list(reads)) == 3


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_encodings_are_refused_by_name(encoding):
    with pytest.raises(BadLine, match="UTF-16 or UTF-32"):
        lines_of("\ufeffone\r\n".encode(encoding), 1)


def test_lines_that_end_in_cr_alone_are_refused_by_name():
    with pytest.raises(BadLine, match="CR alone"):
        lines_of(b"one\rtwo\r", 3)
