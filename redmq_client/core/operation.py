"""How one piece of code serves both clients.

An operation is a generator. It changes the core's state, and yields a `Wait` wherever it needs the broker or the
clock. A driver runs it with the core's lock held, blocking or awaiting at each `Wait`.
"""

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar, cast, overload

from redmq_client.core.clock import FOREVER

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Wait(NamedTuple):
    """Resume once `ready()`, or at `deadline`. Even with a deadline in the past, what has arrived is read."""

    ready: Callable[[], object]
    deadline: float = FOREVER


Op = Generator[Wait, None, T]


class Driver(Protocol):
    """What the core needs of the code that owns its socket."""

    def run(self, op: Op[Any]) -> Any:
        """The operation's result, or a coroutine for it."""

    def flush(self) -> None:
        """Write the core's output now, as far as the socket takes it. The caller holds the lock."""

    def catch_up(self) -> None:
        """Read what has arrived, if nobody else is attending to it. The caller holds the lock."""

    def flush_soon(self) -> None:
        """Call `Writer.run_deferred` and flush within a few milliseconds. Safe from any thread, with no lock."""


class Blocking:
    """Marks a class whose operations return their results."""

    __slots__ = ()


class Awaiting:
    """Marks a class whose operations return coroutines."""

    __slots__ = ()


class _HasDriver(Protocol):
    @property
    def _driver(self) -> Driver: ...


Owner = TypeVar("Owner", bound=_HasDriver)


class Method(Protocol[P, T_co]):
    @overload
    def __get__(self, instance: Blocking, owner: Any = None, /) -> Callable[P, T_co]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: Any = None, /) -> Callable[P, Coroutine[Any, Any, T_co]]: ...


def operation(function: Callable[Concatenate[Owner, P], Op[T]]) -> Method[P, T]:
    """Make a public method of an operation."""

    @functools.wraps(function)
    def method(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._driver.run(function(self, *args, **kwargs))

    return cast(Method[P, T], method)
