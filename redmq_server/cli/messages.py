"""How a message is typed and printed."""

import base64
import os
from typing import Any

import click

from redmq_client import Snapshot
from redmq_server.cli.options import as_body, parse_json
from redmq_server.cli.terminal import STDOUT, escape, show_json, write


class Printer:
    """Prints a message a line. In a pipe or a file, a body's bytes are unchanged."""

    def __init__(self, as_json: bool, with_address: bool, no_newline: bool = False) -> None:
        self._as_json, self._with_address = as_json, with_address
        self._ending = b"" if no_newline else b"\n"
        self._escaping = os.isatty(STDOUT)

    def print(self, message: Snapshot, offset: int | None = None) -> None:
        if self._as_json:
            show_json(describe(message) | ({} if offset is None else {"offset": offset}), indent=0)
            return
        body = escape(body_text(message)).encode() if self._escaping else message.raw
        address = escape(message.address).replace("\t", "\\t").encode() + b"\t" if self._with_address else b""
        write(address + body + self._ending)


def read_body(data: bytes, *, as_json: bool) -> Any:
    try:
        return parse_json(data.decode("utf-8-sig")) if as_json else as_body(data)
    except ValueError as error:
        raise click.ClickException(f"the body is not JSON: {error}") from None


def body_text(message: Snapshot) -> str:
    return message.raw.decode(errors="backslashreplace")


def describe(message: Snapshot) -> dict[str, Any]:
    body = as_body(message.body) if isinstance(message.body, bytes) else message.body
    encoded = {"body": base64.b64encode(body).decode(), "encoding": "base64"} if isinstance(body, bytes) else {}
    optional = {
        "sender": message.sender,
        "user": message.user,
        "priority": message.priority,
        "group": message.group,
        "reply_to": message.reply_to,
        "correlation_id": message.correlation_id,
        "death": message.death,
    }
    return {
        "id": message.id,
        "address": message.address,
        "body": body,
        **encoded,
        "headers": message.headers,
        "attempt": message.attempt,
        "time": message.time,
        **{name: value for name, value in optional.items() if value},
    }
