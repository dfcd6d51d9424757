"""Running scripts whose failure fails the request."""

from collections.abc import Sequence
from typing import Any

from redmq_client.protocol.errors import Unavailable
from redmq_server.store.redis import Link, ScriptCall


async def run_all(link: Link, calls: Sequence[ScriptCall], *, lane: str, durable: bool = False) -> list[Any]:
    replies = await link.run(calls, lane=lane, durable=durable)
    for reply in replies:
        if isinstance(reply, Exception):
            raise Unavailable(f"Redis refused a script: {reply}")
    return replies


async def run_one(link: Link, call: ScriptCall, *, lane: str, durable: bool = False) -> Any:
    return (await run_all(link, [call], lane=lane, durable=durable))[0]
