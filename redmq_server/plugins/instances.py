"""Making a plugin's instance, with the attributes that the broker gives it."""

from collections.abc import Callable
from typing import Any

# What makes each Redis client, by the name of the attribute that holds it.
Clients = dict[str, Callable[[], Any]]


class _Supplied:
    """An attribute that is fetched when first used, so that a plugin that needs no Redis client gets none."""

    def __init__(self, name: str, fetch: Callable[[], Any]) -> None:
        self._name = name
        self._fetch = fetch

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else vars(instance).setdefault(self._name, self._fetch())


def instantiate(cls: type, router: object, clients: Clients) -> Any:
    """Make a plugin that has `self.router` and the Redis clients already within its `__init__`."""
    supplied = {name: _Supplied(name, fetch) for name, fetch in clients.items() if getattr(cls, name, None) is None}
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "router": router, **supplied}
    return type(cls)(cls.__name__, (cls,), names)()
