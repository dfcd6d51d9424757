"""How a stored message reads to its receiver, the same in the Python client and over plain RESP."""

from typing import Any

from redmq_client.protocol.envelope import Content, Death, decode_headers
from redmq_client.protocol.names import join_address


def address_of(content: Content) -> str:
    return join_address(content.exchange, content.key)


def headers_of(content: Content) -> dict[str, Any]:
    """The sender's headers, and on a dead letter `x-death`: its deaths as dicts."""
    headers = decode_headers(content.headers)
    if content.deaths:
        headers["x-death"] = [_describe(death) for death in content.deaths]
    return headers


def _describe(death: Death) -> dict[str, Any]:
    return {
        "reason": death.reason,
        "error": death.error,
        "attempts": death.attempts,
        "address": join_address(death.exchange, death.keys[0] if death.keys else ""),
        "channel": death.channel,
        "count": death.count,
        "time": death.time,
        **({"traceback": death.traceback} if death.traceback else {}),
    }
