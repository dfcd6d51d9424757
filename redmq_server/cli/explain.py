"""`redmq explain`."""

import base64
import json
import os
from collections.abc import Iterator
from typing import Any

import click

from redmq_server.cli.options import (
    as_body,
    connect,
    json_option,
    pairs_option,
    parse_json,
    spell_pairs,
    url_option,
)
from redmq_server.cli.terminal import show, show_json

MAX_BODY_SHOWN = 2000
_WAYS = {"binding": "by a binding of", "handler": "named by the handler of", "alternate": "the alternate of"}


@click.command("explain")
@click.argument("address")
@pairs_option("--header", "-H", "A header.")
@click.option("--body", default="", help="The body, as text.")
@click.option("--json-body", type=parse_json, metavar="JSON", help="The body, as a JSON value.")
@json_option
@url_option
def explain_command(
    address: str, headers: dict[str, Any], body: str, json_body: Any, as_json: bool, url: str | None
) -> None:
    """Show where a message to ADDRESS would go, and why. Nothing is sent."""
    if body and json_body is not None:
        raise click.UsageError("Give --body or --json-body, not both.")
    with connect(url) as client:
        explanation = client.explain(address, as_body(os.fsencode(body)) if json_body is None else json_body, headers)
    if as_json:
        show_json(explanation)
    else:
        show(*narrate(explanation))


def narrate(explanation: dict[str, Any]) -> Iterator[str]:
    for hop in explanation["hops"]:
        way = f", {_WAYS[hop['via']]} {hop['source']!r}" if hop["via"] in _WAYS else ""
        yield f"Exchange {hop['exchange']!r} ({hop['handler']}), key {hop['key']!r}{way}"
        for binding in hop["matched"]:
            yield f"  matched  {_binding(binding)}"
        for miss in hop["misses"]:
            subject = f"missed   {_binding(miss['binding'])}: " if miss.get("binding") else ""
            yield f"  {subject}{miss['reason']}"
    if explanation.get("error"):
        verdict = "The message would be rejected" if explanation["code"] == "REJECTED" else "The send would fail"
        yield f"{verdict}: {explanation['error']}"
        yield from (f"  {line}" for line in (explanation["traceback"] or "").splitlines())
    elif not explanation["destinations"]:
        yield "Unroutable: it would reach nothing."
    for place in explanation["destinations"]:
        address = f" as {place['address']!r}" if place["address"] != explanation["address"] else ""
        yield f"Reaches {place['kind']} {place['name']!r}{address}{', creating it' if place['created'] else ''}"
        if place["message"]:
            yield from _copy(place["message"])


def _copy(message: dict[str, Any]) -> Iterator[str]:
    if message["headers"] is None:
        yield f"  a changed copy of {message['size']} bytes, not shown"
        return
    body = base64.b64decode(message["body"]) if message["kind"] == "bytes" else message["body"]
    text = json.dumps(body, ensure_ascii=False) if message["kind"] == "json" else repr(body)
    yield f"  a changed copy: {text[:MAX_BODY_SHOWN]}{'...' if len(text) > MAX_BODY_SHOWN else ''}"
    if message["headers"]:
        yield f"  with the headers: {spell_pairs(message['headers'])}"


def _binding(binding: dict[str, Any]) -> str:
    arguments = f" {spell_pairs(binding['arguments'])}" if binding["arguments"] else ""
    return f"{binding['key']!r}{arguments} -> {binding['kind']} {binding['destination']!r}"
