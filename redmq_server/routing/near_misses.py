"""What the built-in handlers need to rank near misses and put them into words."""

from typing import Any

from redmq_server.plugins.errors import printable

MAX_QUOTED = 60


def quote(text: str) -> str:
    if not text:
        return "empty"
    return f"`{printable(text[:MAX_QUOTED])}`{'...' if len(text) > MAX_QUOTED else ''}"


def wanted(text: str) -> str:
    return quote(text) if text else "it empty"


def value_parts(value: Any) -> tuple[str, str]:
    """A header's kind, and its value as text."""
    if isinstance(value, bool):
        return "the boolean", str(value).lower()
    for kinds, name in (((int, float), "the number"), (str, "the text"), (list, "the list"), (dict, "the table")):
        if isinstance(value, kinds):
            return name, str(value)
    if isinstance(value, bytes):
        return "the bytes", repr(value)[2:-1]
    return "the value", "null" if value is None else str(value)


def spellings(word: str) -> tuple[str, ...]:
    """What the word may have been meant as, for a look-up where there are too many candidates to compare."""
    return word.lower(), word.upper(), word.capitalize(), word.strip(), word[:-1], word + "s"


def distance(one: str, other: str) -> float:
    """How unlike two different words are, above 0 and up to 1. It is rough, but far quicker than an edit distance."""
    one, other = one[:MAX_QUOTED].casefold(), other[:MAX_QUOTED].casefold()
    if one.strip() == other.strip():
        return 0.1
    first, second = _pairs(one), _pairs(other)
    return 1 - 0.8 * len(first & second) / len(first | second)


def _pairs(word: str) -> set[object]:
    return {*word, *zip(f"\0{word}", f"{word}\0", strict=True)}
