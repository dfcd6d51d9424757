"""Requests and responses as plain values."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec

JSON = "application/json"

_encode = msgspec.json.Encoder(enc_hook=repr, decimal_format="number").encode


@dataclass(frozen=True)
class Request:
    method: str
    path: tuple[str, ...]
    parameters: Sequence[tuple[str, str]]
    # By lower-case name. They hold the password, so they stay out of `repr`.
    headers: Mapping[str, str] = field(repr=False)
    peer_host: str
    # The body is not read until this is called, with the most bytes to accept. So no stranger's body is ever held.
    read: Callable[[int], Awaitable[bytes]]

    def values(self, name: str) -> list[str]:
        """Those of a parameter that may be given many times."""
        return [value for given, value in self.parameters if given == name]


@dataclass
class Response:
    status: int = 200
    body: Sequence[bytes] = ()
    headers: dict[str, str] = field(default_factory=dict)


class HttpError(Exception):
    """A refusal, in the shape of RabbitMQ's: a short code and a reason."""

    def __init__(self, status: int, reason: str, error: str = "", headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        error = error or HTTPStatus(status).name.lower()
        self.response = json_response({"error": error, "reason": reason}, status)
        self.response.headers.update(headers or {})


def encode_json(value: Any) -> bytes:
    """Headers and arguments can hold bytes, which become base64, and other values that JSON lacks."""
    return _encode(value)


def json_response(value: Any, status: int = 200) -> Response:
    return Response(status, [encode_json(value)], {"Content-Type": JSON})


def text_response(text: str, status: int = 200) -> Response:
    return Response(status, [f"{text}\n".encode()], {"Content-Type": "text/plain; charset=utf-8"})


def split_target(target: bytes) -> tuple[tuple[str, ...], list[tuple[str, str]]]:
    """The segments of a request's path, and its query. A last empty segment is dropped."""
    path, _, query = target.partition(b"?")
    if not path.startswith(b"/"):
        raise HttpError(400, "the request's target must be a path that starts with '/'")
    try:
        segments = path.decode().removesuffix("/").split("/")[1:]
        fields = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
        return tuple(unquote(segment, errors="strict") for segment in segments), fields
    except UnicodeDecodeError:
        raise HttpError(400, "the request's target is not UTF-8") from None
