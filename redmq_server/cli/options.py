"""Options and values that several commands share."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec

from redmq_client import Client, Unavailable
from redmq_server.service.units import parse_duration

STARTING_SECONDS = 3.0

Function = TypeVar("Function", bound=Callable[..., Any])

url_option = click.option("--url", metavar="URL", help="The broker. [default: $REDMQ_URL, then redmq://localhost:6672]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def broker_url(url: str | None) -> str | None:
    """`--url` may come before the command's name or after it."""
    return url or click.get_current_context().find_root().params.get("url")


def connect(url: str | None, vhost: bool | str = True) -> Client:
    return connect_patiently(broker_url(url), vhost=vhost)


def administer(url: str | None) -> Client:
    """An administrator needs no grant in any virtual host."""
    return connect(url, vhost=False)


def connect_patiently(url: str | None, **settings: Any) -> Client:
    """A broker that was started just before, as by `redmq serve &`, has a moment to open its port."""
    deadline = time.monotonic() + STARTING_SECONDS
    while True:
        try:
            return Client(url, **settings)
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


def parse_regex(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(str(error)) from None


def seconds_option(name: str, description: str) -> Callable[[Function], Function]:
    return click.option(name, type=parse_duration, metavar="DURATION", help=description)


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
