"""How large a command may be. It is judged by its lengths, before its bytes are waited for."""

from collections.abc import Callable

from redmq_client.protocol.errors import TooLarge
from redmq_server.model.limits import Limits
from redmq_server.protocols import rabbitmq as definitions

# A command below this size is not worth judging early.
SMALL_COMMAND_BYTES = 2**16
# What a batch may hold besides one message of the largest size.
_BATCH_BYTES = 2 * 2**20


def check_size(
    limits: Limits, is_administrator: Callable[[], bool], words: list[bytes], length: int, size: int
) -> None:
    """Raise TooLarge unless `words`, of `size` bytes, may be followed by one of `length`."""
    if words and words[0].upper() == b"MUXCALL":
        words = words[2:]
    name = words[0].upper() if words else b""
    what, most = "an argument", max(limits.max_body_bytes, limits.max_header_bytes)
    if not name:
        what, most = "the command's name", SMALL_COMMAND_BYTES
    elif name in (b"SEND", b"EXPLAIN") and len(words) == 2:
        what, most = "the body", limits.max_body_bytes
    elif name == b"MUXSEND":
        what, most = "the batch", limits.max_body_bytes + limits.max_header_bytes + _BATCH_BYTES
    elif name == b"IMPORT" and is_administrator():
        what, most = "the file", definitions.MAX_FILE_BYTES
    if length > most:
        raise TooLarge(f"{what} has {length} bytes; the limit is {most}")
    most = max(most, limits.max_body_bytes) + limits.max_header_bytes + SMALL_COMMAND_BYTES
    if size + length > most:
        raise TooLarge(f"the command has over {size + length} bytes; the limit is {most}")
