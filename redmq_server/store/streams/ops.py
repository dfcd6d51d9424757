"""What a commit asks of a stream, and the part of the answer that only a stream has. See lua/stream_op.lua."""

from typing import Literal

import msgspec
from msgspec import Raw, Struct

from redmq_server.model.options import Options
from redmq_server.store.ops import Append, Request, milliseconds

MAX_CURSORS = 10_000


class StreamReaderOp(Struct, omit_defaults=True, gc=False):
    id: str
    # It joins. With `nearest`, an offset that the stream does not have stands for the nearest that it has.
    start: int | Literal["first", "next", "last"] | None = None
    nearest: bool = False
    cursor: str | None = None
    # It stands by, and takes its cursor if that is free.
    claim: bool = False
    # Where its cursor now is.
    offset: int | None = None
    stop: bool = False
    leave: bool = False


class StreamOp(Struct, tag="stream", tag_field="kind", omit_defaults=True, gc=False):
    generation: int
    options: Raw
    # The notice that wakes another broker for this stream, and whether this one is to be woken.
    wake: str
    waits: bool = False
    appends: list[Append] | None = None
    members: list[StreamReaderOp] | None = None
    requests: list[Request] | None = None
    delete_cursors: list[str] | None = None
    # What this broker's readers have done since its last op.
    delivered: int = 0
    acked: int = 0
    key: int = 0


class StreamReaderResult(Struct, gc=False):
    status: Literal["present", "left", "lost", "closed", "past_end", "too_many"] = "present"
    # Where it begins, once it has joined with no cursor or has got its cursor.
    position: int | None = None
    serial: int = 0
    # Its cursor was there before it joined.
    resumed: bool = False


class StreamResult(Struct, gc=False):
    first: int
    next: int
    readers: list[StreamReaderResult] = []
    # The last messages are exactly the elements of the op's appends.
    verbatim: bool = False
    # Segments that retention has no more use for.
    freed: list[str] = []
    cursors: dict[str, Literal["deleted", "missing", "in_use"]] = {}


def encode_stream_options(options: Options) -> Raw:
    fields = {
        "retain": options.retain and milliseconds(options.retain),
        "retain_bytes": options.retain_bytes,
        "dedupe_window": milliseconds(options.dedupe_window),
        "max_priority": 0,
        "ignores_groups": True,
    }
    return Raw(msgspec.json.encode({name: value for name, value in fields.items() if value is not None}))
