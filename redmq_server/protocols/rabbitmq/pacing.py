"""Long loops that share the reactor."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

TURN_SECONDS = 0.005


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield `items`, letting the loop run every few milliseconds. So they must be a copy, or never change."""
    due = time.monotonic() + TURN_SECONDS
    for item in items:
        yield item
        if time.monotonic() > due:
            await asyncio.sleep(0)
            due = time.monotonic() + TURN_SECONDS
