"""`router`, whose decorators make a class a plugin."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, overload

from twisted.plugin import IPlugin
from zope.interface import alsoProvides, implementer

from redmq_server.interfaces import ICommand, IRoute

C = TypeVar("C", bound=type)
BindingUse = Literal["each", "one", "none"]

_collected: ContextVar[list[type] | None] = ContextVar("collected", default=None)


@dataclass(frozen=True)
class Traits:
    """Where a plugin was defined, and what its decorator promised."""

    file: str
    line: int = 0
    pure: bool = False
    cache: bool = False
    bindings: BindingUse | None = None
    ignores_key: bool = False


def traits(cls: type) -> Traits:
    """A subclass makes its own promises: it inherits none."""
    declared: Traits | None = vars(cls).get("_redmq_traits")
    return declared or Traits(getattr(sys.modules.get(cls.__module__), "__file__", None) or cls.__module__)


@contextmanager
def collecting() -> Iterator[list[type]]:
    """Gather the classes that are decorated meanwhile, even those that a later one hides by taking the name."""
    classes: list[type] = []
    token = _collected.set(classes)
    try:
        yield classes
    finally:
        _collected.reset(token)


def _decorate(cls: object, interface: Any, **promises: Any) -> Any:
    caller = sys._getframe(2)
    declared = Traits(caller.f_code.co_filename, caller.f_lineno, **promises)

    def register(cls: object) -> type:
        if not isinstance(cls, type):
            raise TypeError(f"a plugin must be a class, not {cls!r:.60}")
        implementer(interface)(cls)
        # The class itself is the plugin, so it must provide these for `twisted.plugin.getPlugins` to find it.
        alsoProvides(cls, IPlugin, interface)
        cls._redmq_traits = declared  # type: ignore[attr-defined]
        if interface is ICommand and declared.pure:
            cls.pure = True  # type: ignore[attr-defined]
        if (classes := _collected.get()) is not None:
            classes.append(cls)
        return cls

    return register if cls is None else register(cls)


class Registry:
    @overload
    def route(self, cls: C) -> C: ...
    @overload
    def route(
        self, *, pure: bool = ..., cache: bool = ..., bindings: BindingUse | None = ..., ignores_key: bool = ...
    ) -> Callable[[C], C]: ...
    def route(
        self,
        cls: type | None = None,
        *,
        pure: bool = False,
        cache: bool = False,
        bindings: BindingUse | None = None,
        ignores_key: bool = False,
    ) -> Any:
        """Register a handler. See `IRoute`.

        `pure` promises no I/O: `route` runs inline, with no time limit.

        `cache` promises that too, and that the result depends on nothing but the address, the message and the
        topology. A result reached without looking at the message is then reused for the same address.

        `bindings` says how the handler uses them: it judges "each" by itself, picks "one" from among them, or takes
        "none". Left out, it is "each" once the handler has a binding hook or has asked for bindings.

        `ignores_key` saves calling `route` again for each of the further keys in an AMQP message's CC and BCC.
        """
        if bindings not in (None, *get_args(BindingUse)):
            raise ValueError(f"bindings must be 'each', 'one' or 'none', not {bindings!r}")
        return _decorate(cls, IRoute, pure=pure or cache, cache=cache, bindings=bindings, ignores_key=ignores_key)

    @overload
    def command(self, cls: C) -> C: ...
    @overload
    def command(self, *, pure: bool = ...) -> Callable[[C], C]: ...
    def command(self, cls: type | None = None, *, pure: bool = False) -> Any:
        """Register a command of the native protocol. See `ICommand`. `pure` promises that `run` never blocks."""
        return _decorate(cls, ICommand, pure=pure)


router = Registry()
