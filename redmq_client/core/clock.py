"""Time. The core asks only the clock that it was given, so that a test can move it on instead of sleeping."""

from collections.abc import Callable

from redmq_client.outgoing import check_seconds

# Seconds that never go back, as from `time.monotonic`.
Clock = Callable[[], float]

FOREVER = float("inf")


def deadline_after(clock: Clock, seconds: float | None) -> float:
    return FOREVER if seconds is None or seconds == FOREVER else clock() + check_seconds(seconds, "timeout")
