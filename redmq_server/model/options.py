"""A channel's options: as they were given, and as they take effect."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import split_address

MAX_SECONDS = 100 * 365 * 86_400
MIN_RATE, MAX_RATE = 1e-8, 1e9
DEAD_SUFFIX = ".dead"
# The built-in channel for messages that failed with no sender to tell. It has no cap, so it loses none.
FAILED = "redmq.failed"

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Overflow = Literal["reject", "drop-oldest", "reject-dead-letter"]

# Options by name, holding only those that someone set.
Given = dict[str, Any]


class Options(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """Every option of a channel, with the native defaults. `None` is no limit."""

    max_attempts: Annotated[int, Meta(ge=1, le=2**31)] | None = 5
    backoff: Seconds = 1.0
    # True is `<channel>.dead`, and False drops. In a pair, a key of None keeps the message's own.
    dead_letter: bool | str | tuple[str, str | None] = True
    ttl: Seconds | None = None
    max_length: Count | None = None
    max_bytes: Count | None = None
    overflow: Overflow = "reject"
    max_priority: Annotated[int, Meta(ge=0, le=255)] = 255
    single_active: bool = False
    dedupe_window: Seconds = 300.0
    # Delete the channel after this long with no reader.
    expires: Seconds | None = None
    # How long the application may leave a message unsettled.
    ack_timeout: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None
    # Deliveries a second, over all readers and brokers.
    rate: Annotated[float, Meta(ge=MIN_RATE, le=MAX_RATE)] | None = None
    # It keeps what is read, for `retain` seconds and up to `retain_bytes` of bodies. That is fixed when it is created.
    stream: bool = False
    retain: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None
    retain_bytes: Count | None = None

    @property
    def refuses(self) -> bool:
        """Whether a send can find the channel full."""
        return self.overflow != "drop-oldest" and (self.max_length is not None or self.max_bytes is not None)

    def dead_letter_address(self, channel: str) -> tuple[str, str | None] | None:
        if isinstance(self.dead_letter, bool):
            return ("channel", dead_channel(channel)) if self.dead_letter else None
        return split_address(self.dead_letter) if isinstance(self.dead_letter, str) else self.dead_letter


AMQP_DEFAULTS: Given = {"max_attempts": None, "dead_letter": False, "overflow": "drop-oldest", "max_priority": 0}
RETENTION_OPTIONS = ("retain", "retain_bytes")
STREAM_OPTIONS = ("stream", *RETENTION_OPTIONS, "dedupe_window")


def check_options_fit_kind(name: str, given: Given) -> None:
    """Streams and plain channels each have options that would mean nothing to the other."""
    if given.get("stream"):
        if misfits := [option for option in given if option not in STREAM_OPTIONS]:
            known = ", ".join(STREAM_OPTIONS[1:])
            raise Invalid(f"{name!r} is a stream, which has no option {misfits[0]!r}; its options are {known}")
    elif misfits := [option for option in RETENTION_OPTIONS if option in given]:
        raise Invalid(f"{name!r} is not a stream, so it has no option {misfits[0]!r}")


def dead_channel(channel: str) -> str:
    """`<channel>.dead`, shortened where that would be too long a name."""
    return channel.encode()[: 255 - len(DEAD_SUFFIX)].decode(errors="ignore") + DEAD_SUFFIX


def _explain(error: msgspec.ValidationError, given: Mapping[str, Any]) -> str:
    what, _, path = str(error).partition(" - at `$.")
    if (name := path.rstrip("`")) not in given:
        return f"{error} (the options are {', '.join(Options.__struct_fields__)})"
    if name == "overflow":
        what = f"the values are {', '.join(get_args(Overflow))}"
    what = what.replace("`", "")
    return f"{name} cannot be {given[name]!r:.60} ({what[0].lower()}{what[1:]})"


def parse_options(given: Mapping[str, Any]) -> Options:
    try:
        options = msgspec.convert(given, Options)
    except msgspec.ValidationError as error:
        raise Invalid(f"bad channel option: {_explain(error, given)}") from None
    if address := options.dead_letter_address("channel"):
        split_address((address[0], address[1] or ""))
    return options
