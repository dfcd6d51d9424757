"""Lists, with the searching, sorting, paging and choice of columns that RabbitMQ's API offers."""

import math
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from redmq_client.protocol.errors import Invalid
from redmq_server.model.patterns import check_pattern, matches
from redmq_server.protocols.http.http import JSON, HttpError, Response, encode_json, json_response
from redmq_server.protocols.rabbitmq.entries import convert
from redmq_server.protocols.rabbitmq.pacing import paced

T = TypeVar("T")
Row = dict[str, Any]

MAX_PAGE_SIZE = 500
SEARCH_SECONDS = 5.0
# Enough for a UUID.
MAX_REPEATS = 10_000
# Rows that are built, and encoded, in one turn of the reactor.
BATCH = 500

_BRACES = re.compile(r"\{[^}]*")


class Query(Struct):
    name: str = ""
    use_regex: bool = False
    sort: str = ""
    sort_reverse: bool = False
    columns: str = ""
    page: int | None = None
    page_size: int = 100
    # Answer with the last page where the list has shrunk, rather than refuse.
    clamp: bool = False


def _field(row: Row, path: str) -> Any:
    value: Any = row
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _rank(value: Any) -> tuple[int, Any]:
    """A key that orders values of any kind."""
    if isinstance(value, int | float):
        return 1, value
    return (0, 0) if value is None else (2, str(value))


def choose_columns(row: Row, columns: str) -> Row:
    """`columns` has paths such as `message_stats.publish`, between commas. With none, the whole row stays."""
    if not columns:
        return row
    below: dict[str, list[str]] = {}
    for column in columns.split(","):
        key, _, rest = column.partition(".")
        below.setdefault(key, []).append(rest)
    return {
        key: choose_columns(row[key], ",".join(rests)) if all(rests) and isinstance(row[key], dict) else row[key]
        for key, rests in below.items()
        if key in row
    }


def _matcher(query: Query) -> Callable[[str], object]:
    if not query.use_regex:
        wanted = query.name.casefold()
        return lambda text: wanted in text.casefold()
    # Any user may search, and compiling nested counts takes time and memory without bound.
    digits = (re.sub(r"[^\d,]", "", braces).split(",") for braces in _BRACES.findall(query.name))
    counts = (max(1, *(float(count or 0) for count in each)) for each in digits)
    if math.prod(counts) > MAX_REPEATS:
        raise Invalid(f"the counted repeats of a search's regular expression multiply to over {MAX_REPEATS}")
    check_pattern(pattern := f"(?i){query.name}")
    deadline = time.monotonic() + SEARCH_SECONDS

    def search(text: str) -> bool:
        if time.monotonic() > deadline:
            raise Invalid(f"the search took over {SEARCH_SECONDS:g} s; use a simpler regular expression")
        return matches(pattern, text)

    return search


def _page(query: Query, page: int, count: int) -> tuple[int, int]:
    """The page to show, and how many there are."""
    if page < 1 or not 1 <= query.page_size <= MAX_PAGE_SIZE:
        raise Invalid(f"page must be 1 or more, and page_size from 1 to {MAX_PAGE_SIZE}")
    pages = -(-count // query.page_size)
    if page > max(pages, 1) and not query.clamp:
        raise HttpError(400, f"there is no page {page}: the list has {pages}", "page_out_of_range")
    return min(page, max(pages, 1)), pages


async def list_items(
    parameters: Mapping[str, str],
    items: Sequence[T],
    shape: Callable[[Sequence[T]], Awaitable[list[Row]]],
    text: Callable[[T], str],
    keys: Mapping[str, Callable[[T], Any]],
) -> Response:
    """`text` is what a search looks in. `keys` sort without `shape`, which then sees only the page that is shown."""
    query = convert(parameters, Query)
    total = len(items)
    if query.name:
        found = _matcher(query)
        items = [item async for item in paced(items) if found(text(item))]
    page, pages = (1, 1) if query.page is None else _page(query, query.page, len(items))
    shown = slice(None) if query.page is None else slice((page - 1) * query.page_size, page * query.page_size)

    async def shape_all(some: Sequence[T]) -> list[Row]:
        return [row async for batch in paced(_batches(some)) for row in await shape(batch)]

    if query.sort in keys or not query.sort:
        key = keys.get(query.sort) or next(iter(keys.values()))
        rows = await shape_all(sorted(items, key=key, reverse=query.sort_reverse)[shown])
    else:
        rows = await shape_all(sorted(items, key=next(iter(keys.values()))))
        rows = sorted(rows, key=lambda row: _rank(_field(row, query.sort)), reverse=query.sort_reverse)[shown]
    if query.page is None:
        return Response(200, await encode_list(rows, query.columns), {"Content-Type": JSON})
    counts = {"total_count": total, "filtered_count": len(items), "item_count": len(rows)}
    paging = {"page": page, "page_count": pages, "page_size": query.page_size}
    return json_response(counts | paging | {"items": [choose_columns(row, query.columns) for row in rows]})


async def list_rows(parameters: Mapping[str, str], rows: Sequence[Row], *searched: str) -> Response:
    """For rows that are built already. They are searched in the fields `searched`, and sorted by the first."""

    async def same(batch: Sequence[Row]) -> list[Row]:
        return list(batch)

    def text(row: Row) -> str:
        return " ".join(str(_field(row, name)) for name in searched)

    return await list_items(parameters, rows, same, text, {searched[0]: lambda row: _field(row, searched[0])})


def _batches(items: Sequence[T]) -> Iterable[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


async def encode_list(rows: Sequence[Row], columns: str = "") -> list[bytes]:
    """A JSON array, in parts."""
    parts: list[bytes] = []
    async for batch in paced(_batches(rows)):
        encoded = encode_json([choose_columns(row, columns) for row in batch])
        parts.append((b"," if parts else b"[") + encoded[1:-1])
    return [*parts, b"]"] if parts else [b"[]"]
