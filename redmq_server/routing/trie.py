"""Topic patterns in a trie: words split at `.`, `*` is one word and `#` is zero or more.

A match visits each pair of a node and a place in the key at most once, so it is never exponential.
"""

from collections.abc import Hashable, Iterator
from heapq import heappop, heappush
from itertools import count, islice
from typing import Any, Generic, TypeVar

from msgspec import Struct

from redmq_server.routing.multimap import SmallSet, with_item, without_item
from redmq_server.routing.near_misses import distance, quote, spellings, wanted

T = TypeVar("T", bound=Hashable)

# The search for near misses gives up after this many steps, and tries this many of a node's words.
MAX_NEAR_STEPS = 2000
MAX_NEAR_WORDS = 50

# Shared by all nodes with no plain word below them, and never written to.
_NO_WORDS: dict[str, "_Node"] = {}


class _Node(Struct, eq=False, gc=False):
    words: dict[str, "_Node"]
    star: "_Node | None" = None
    rest: "_Node | None" = None
    items: SmallSet[Any] = ()

    def child(self, word: str) -> "_Node | None":
        return self.star if word == "*" else self.rest if word == "#" else self.words.get(word)

    def set_child(self, word: str, child: "_Node | None") -> None:
        if word == "*":
            self.star = child
        elif word == "#":
            self.rest = child
        elif child is None:
            del self.words[word]
            self.words = self.words or _NO_WORDS
        elif self.words:
            self.words[word] = child
        else:
            self.words = {word: child}

    def is_leaf(self) -> bool:
        return not self.words and self.star is None and self.rest is None


def _split(text: str) -> list[str]:
    """The empty text has no words. Elsewhere an empty word is a word."""
    return text.split(".") if text else []


class Trie(Generic[T]):
    def __init__(self) -> None:
        self._root = _Node(_NO_WORDS)

    def __bool__(self) -> bool:
        return bool(self._root.items) or not self._root.is_leaf()

    def add(self, pattern: str, item: T) -> None:
        node = self._root
        for word in _split(pattern):
            child = node.child(word)
            if child is None:
                node.set_child(word, child := _Node(_NO_WORDS))
            node = child
        node.items = with_item(node.items, item)

    def remove(self, pattern: str, item: T) -> None:
        node, path = self._root, []
        for word in _split(pattern):
            path.append((node, word))
            if (child := node.child(word)) is None:
                return
            node = child
        node.items = without_item(node.items, item)
        while path and not node.items and node.is_leaf():
            node, word = path.pop()
            node.set_child(word, None)

    def match(self, key: str) -> list[T]:
        """The items of every pattern that matches, each once."""
        words = key.split(".") if key else ()
        end = len(words)
        found: list[T] = []
        forks: list[tuple[_Node, int]] = []
        # For each `#` met, the earliest place from which it has been followed. That covers all later ones.
        followed: dict[_Node, int] = {}
        node, at = self._root, 0
        while True:
            rest = node.rest
            if rest is not None:
                earliest = followed.get(rest, end + 1)
                if at < earliest:
                    followed[rest] = at
                    if rest.words or rest.star is not None or rest.rest is not None:
                        forks += [(rest, place) for place in range(at, earliest)]
                    elif earliest > end:
                        found += rest.items
            if at == end:
                found += node.items
            else:
                child, star = node.words.get(words[at]), node.star
                at += 1
                if child is not None:
                    if star is not None:
                        forks.append((star, at))
                    node = child
                    continue
                if star is not None:
                    node = star
                    continue
            if not forks:
                return found
            node, at = forks.pop()

    def near(self, key: str) -> Iterator[tuple[T, str]]:
        """Items whose patterns do not match, by how little the key would have to change, with its first fault."""
        words = _split(key)
        end = len(words)
        order = count()
        # Cost, then the furthest into the key, then age. The reason is worded only if it is used.
        heap: list[tuple[float, int, int, _Node, bool, tuple[int, str | None] | None]] = []
        seen: set[tuple[_Node, int]] = set()

        def push(cost: float, at: int, node: _Node, fault: tuple[int, str | None] | None, rest: bool = False) -> None:
            heappush(heap, (cost, -at, next(order), node, rest, fault))

        push(0, 0, self._root, None)
        while heap and next(order) < 2 * MAX_NEAR_STEPS:
            cost, at, _, node, is_rest, fault = heappop(heap)
            at = -at
            if (node, at) in seen:
                continue
            seen.add((node, at))
            if node.rest:
                push(cost, at, node.rest, fault, rest=True)
            if at == end:
                if fault:
                    yield from ((item, _reason(words, *fault)) for item in node.items)
                for word, child in [*islice(node.words.items(), MAX_NEAR_WORDS), ("*", node.star)]:
                    if child:
                        push(cost + 1, at, child, fault or (at, word))
                continue
            word = words[at]
            if is_rest:
                push(cost, at + 1, node, fault, rest=True)
            elif node.items:
                push(cost + 0.9 * (end - at), end, node, fault or (at, None))
            if node.star:
                push(cost, at + 1, node.star, fault)
            for other in dict.fromkeys([word, *spellings(word), *islice(node.words, MAX_NEAR_WORDS)]):
                if other == word and word in node.words:
                    push(cost, at + 1, node.words[word], fault)
                elif other in node.words:
                    push(cost + distance(word, other), at + 1, node.words[other], fault or (at, other))


def _reason(words: list[str], at: int, word: str | None) -> str:
    has = f"the key has {len(words) or 'no'} word{'' if len(words) == 1 else 's'}"
    if word is None:
        return f"{has}, the binding wants {f'it to end after word {at}' if at else 'none'}"
    if at == len(words):
        return f"{has}, the binding wants {'another' if word in ('*', '') else quote(word) + ' next'}"
    return f"word {at + 1} is {quote(words[at])}, the binding wants {wanted(word)}"
