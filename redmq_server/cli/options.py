"""Options and values that several commands share."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec

from redmq_client import Client, Unavailable

STARTING_SECONDS = 3.0

Function = TypeVar("Function", bound=Callable[..., Any])

url_option = click.option("--url", metavar="URL", help="The broker. [default: $REDMQ_URL, then redmq://localhost:6672]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def broker_url(url: str | None) -> str | None:
    """`--url` may come before the command's name or after it."""
    return url or click.get_current_context().find_root().params.get("url")


def connect(url: str | None) -> Client:
    """A broker that was started just before, as by `redmq serve &`, has a moment to open its port."""
    deadline = time.monotonic() + STARTING_SECONDS
    while True:
        try:
            return Client(broker_url(url))
        except Unavailable as error:
            if not isinstance(error.__cause__, ConnectionRefusedError) or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def as_body(data: bytes) -> str | bytes:
    """Text if it is UTF-8. Either way the bytes arrive unchanged."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def parse_json(data: bytes | str) -> Any:
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def _parse_seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{text!r} is not a number of seconds, such as 30 or 0.5")
    return seconds


def seconds_option(name: str, description: str) -> Callable[[Function], Function]:
    return click.option(name, type=_parse_seconds, metavar="SECONDS", help=description)


def pairs_option(name: str, short: str, description: str) -> Callable[[Function], Function]:
    """A repeatable option that gives a dict, under the plural of its name."""
    return click.option(
        name,
        short,
        f"{name.removeprefix('--')}s",
        multiple=True,
        metavar="NAME=TEXT",
        callback=lambda _context, _option, pairs: _parse_pairs(pairs),
        help=f"{description} NAME:=JSON gives a number or any other value. Repeatable.",
    )


def _parse_pairs(pairs: tuple[str, ...]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in pairs:
        spelt, equals, text = pair.partition("=")
        name = spelt.removesuffix(":")
        if not (name and equals):
            raise click.BadParameter(f"{pair!r} is not NAME=TEXT or NAME:=JSON")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        try:
            values[name] = text if name == spelt else parse_json(text)
        except ValueError as error:
            raise click.BadParameter(f"{pair!r}: {error}") from None
    return values


def spell_pairs(values: dict[str, Any]) -> str:
    """As they would be typed."""
    return " ".join(
        f"{name}={value}" if isinstance(value, str) else f"{name}:={msgspec.json.encode(value).decode()}"
        for name, value in values.items()
    )
