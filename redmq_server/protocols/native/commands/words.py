"""Reading the arguments of the built-in commands."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec

from redmq_client.protocol.errors import Invalid, TooLarge
from redmq_client.protocol.names import split_address
from redmq_server.model.limits import Limits

T = TypeVar("T")
Word = TypeVar("Word", str, bytes)


def options(words: Sequence[Word], *known: str) -> dict[str, Word]:
    """`NAME value` pairs, by name in lower case."""
    names = [word if isinstance(word, str) else word[:40].decode(errors="replace") for word in words[::2]]
    for name in names:
        if name.lower() not in known:
            raise Invalid(f"unknown option {name[:40]!r}; the options are {', '.join(known).upper()}")
    if len(words) % 2:
        raise Invalid(f"the option {names[-1].upper()} needs a value")
    return dict(zip(map(str.lower, names), words[1::2], strict=True))


def address(text: str, key: str | None) -> tuple[str, str]:
    """With the KEY option, `text` is an exchange's name, whatever it holds."""
    return split_address(text if key is None else (text, key))


def number(text: str, what: str, kind: type[T], most: float, least: float = 0) -> T:
    try:
        value = msgspec.convert(text, kind, strict=False)
        if least <= value <= most:  # type: ignore[operator]
            return value
    except ValueError:
        pass
    whole = "whole " * (kind is int)
    raise Invalid(f"the {what} must be a {whole}number from {least:.0f} to {most:.0f}, not {text[:40]!r}")


def flag(given: Mapping[str, str], name: str, default: str = "0") -> bool:
    return bool(choice(given.get(name, default), f"{name.upper()} option", "0", "1") == "1")


def moment(text: str, what: str) -> datetime:
    try:
        return msgspec.convert(text, Annotated[datetime, msgspec.Meta(tz=True)])  # type: ignore[no-any-return]
    except ValueError:
        raise Invalid(f"the {what} must be a time such as 2030-01-31T09:00:00Z, not {text[:40]!r}") from None


def choice(text: str, what: str, *choices: str) -> Any:
    if text.lower() not in choices:
        raise Invalid(f"the {what} must be one of {', '.join(choices)}, not {text[:40]!r}")
    return text.lower()


def json_object(text: str, what: str, max_bytes: int) -> dict[str, Any]:
    if len(text) > max_bytes:
        raise TooLarge(f"the {what} have {len(text)} bytes; the limit is {max_bytes}")
    try:
        value = msgspec.json.decode(text, type=dict[str, Any])
        # JSON has room for numbers that MessagePack, in which all is stored, does not.
        msgspec.msgpack.encode(value)
    except RecursionError:
        raise TooLarge(f"there is too much nesting in the {what}") from None
    except (ValueError, OverflowError) as error:
        raise Invalid(f"the {what} must be a JSON object: {error}") from None
    return value


def arguments(given: Mapping[str, str], limits: Limits) -> dict[str, Any]:
    return json_object(given.get("arguments", "{}"), "arguments", limits.max_header_bytes)
