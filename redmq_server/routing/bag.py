"""A collection for the leaves of an index: a small tuple while it can be, and a dict once a tuple would be slow."""

from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)
Bag = tuple[T, ...] | dict[T, None]

_MOST_IN_A_TUPLE = 8


def with_item(bag: Bag[T], item: T) -> Bag[T]:
    if isinstance(bag, dict):
        bag[item] = None
        return bag
    return (*bag, item) if len(bag) < _MOST_IN_A_TUPLE else dict.fromkeys((*bag, item))


def without_item(bag: Bag[T], item: T) -> Bag[T]:
    if isinstance(bag, dict):
        bag.pop(item, None)
        return bag or ()
    return tuple([other for other in bag if other != item])


K = TypeVar("K", bound=Hashable)


class Index(dict[K, Bag[T]]):
    """Bags by key. It keeps no empty one."""

    __slots__ = ()

    def add(self, key: K, item: T) -> None:
        self[key] = with_item(self.get(key, ()), item)

    def discard(self, key: K, item: T) -> None:
        if bag := without_item(self.get(key, ()), item):
            self[key] = bag
        else:
            self.pop(key, None)
