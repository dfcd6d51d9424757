"""A collection for the leaves of an index: a small tuple while it can be, and a dict once a tuple would be slow."""

from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)
SmallSet = tuple[T, ...] | dict[T, None]

_MOST_IN_A_TUPLE = 8


def with_item(items: SmallSet[T], item: T) -> SmallSet[T]:
    if isinstance(items, dict):
        items[item] = None
        return items
    return (*items, item) if len(items) < _MOST_IN_A_TUPLE else dict.fromkeys((*items, item))


def without_item(items: SmallSet[T], item: T) -> SmallSet[T]:
    if isinstance(items, dict):
        items.pop(item, None)
        return items or ()
    return tuple([other for other in items if other != item])


K = TypeVar("K", bound=Hashable)


class MultiMap(dict[K, SmallSet[T]]):
    """Sets by key. It keeps no empty one."""

    __slots__ = ()

    def add(self, key: K, item: T) -> None:
        self[key] = with_item(self.get(key, ()), item)

    def discard(self, key: K, item: T) -> None:
        if items := without_item(self.get(key, ()), item):
            self[key] = items
        else:
            self.pop(key, None)
