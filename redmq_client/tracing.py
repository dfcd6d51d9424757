"""Whether the program is being traced, and what the client asks of a tracer. `spans` has OpenTelemetry's."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from redmq_client.protocol.envelope import Element, Send
from redmq_client.url import Host


class Sending(Protocol):
    """The span of one call that sends."""

    def stamp(self, sends: list[Send]) -> None:
        """Put its context in their headers."""

    def stored(self, message_id: str) -> None: ...


class Processing(Protocol):
    """The span of one message, from when the application gets it."""

    def enter(self) -> None:
        """Make it the current span, and keep it open until `leave`."""

    def leave(self, error: BaseException | None) -> None: ...

    def fail(self, cause: object) -> None: ...


class Tracer(Protocol):
    def sending(self, send: Send | None) -> AbstractContextManager[Sending]:
        """With no `send`, it is for many."""

    def processing(self, source: str, element: Element, origin: Any, needs_ack: bool) -> Any:
        """A stand-in for the message's `origin`, which has the span and ends it with the settlement."""


@contextmanager
def within(span: Processing) -> Iterator[None]:
    span.enter()
    try:
        yield
    except BaseException as error:
        span.leave(error)
        raise
    span.leave(None)


def find_tracer(host: Callable[[], Host]) -> Tracer | None:
    """A program that has not imported OpenTelemetry and set a provider records nothing, so it pays nothing."""
    trace = sys.modules.get("opentelemetry.trace")
    # Another thread may be halfway through importing it.
    if trace is None or not hasattr(trace, "get_tracer_provider"):
        return None
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return _tracer(provider, host())


@functools.lru_cache(16)
def _tracer(provider: Any, host: Host) -> Tracer:
    from redmq_client.spans import OpenTelemetry

    return OpenTelemetry(provider, host)
