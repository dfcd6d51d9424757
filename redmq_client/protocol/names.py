"""The rules for names and addresses, which the client and the broker share."""

from redmq_client.protocol.errors import Invalid

MAX_NAME_BYTES = 255
PRIVATE_PREFIX = "redmq.private."


def check_name(name: str, what: str, *, may_be_empty: bool = False) -> str:
    """Return `name` if it can name a `what`, such as "channel"."""
    if not isinstance(name, str):
        raise Invalid(f"the {what} must be text, not {type(name).__name__}")
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise Invalid(f"the {what} {name[:40]!r} is not valid UTF-8") from None
    if size > MAX_NAME_BYTES:
        raise Invalid(f"the {what} {name[:40]!r}... has {size} bytes; the limit is {MAX_NAME_BYTES}")
    if not name and not may_be_empty:
        raise Invalid(f"the {what} is empty")
    return name


def split_address(address: str | tuple[str, str]) -> tuple[str, str]:
    """The exchange and key of `exchange@key`, of a bare channel name, or of a pair.

    Only a pair can name AMQP's nameless exchange: `@key` is far more often a mistake.
    """
    if isinstance(address, str):
        exchange, at, key = address.partition("@")
        if not at:
            return "channel", check_name(address, "address")
        if not exchange:
            raise Invalid(f"the address {address[:40]!r} has no exchange before its '@'")
    elif isinstance(address, tuple) and len(address) == 2:
        exchange, key = address
    else:
        raise Invalid(f"an address is 'exchange@key' or an (exchange, key) pair, not {address!r:.60}")
    return check_name(exchange, "exchange", may_be_empty=True), check_name(key, "key", may_be_empty=True)


def join_address(exchange: str, key: str) -> str:
    """The address as text. The nameless exchange reads as `channel`, which reaches the same place."""
    return f"{exchange or 'channel'}@{key}"
