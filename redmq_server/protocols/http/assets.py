"""The console's files. They are looked up in a table, so a request's path never reaches the file system."""

import asyncio
import hashlib
from pathlib import Path

from redmq_server.protocols.http.http import HttpError, Request, Response

FOLDER = Path(__file__).with_name("console")
TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}

Table = dict[tuple[str, ...], Response]


def _load() -> Table:
    table: Table = {}
    for path in FOLDER.rglob("*"):
        if path.suffix in TYPES:
            content = path.read_bytes()
            tag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
            headers = {"Content-Type": TYPES[path.suffix], "ETag": tag, "Cache-Control": "no-cache"}
            table[path.relative_to(FOLDER).parts] = Response(200, [content], headers)
    return table


class Assets:
    def __init__(self) -> None:
        self._table: Table = {}
        self._loading = asyncio.Lock()

    async def serve(self, request: Request) -> Response:
        async with self._loading:
            self._table = self._table or await asyncio.to_thread(_load)
        found = self._table.get(request.path or ("index.html",))
        if found is None:
            raise HttpError(404, "there is no such page")
        if request.headers.get("if-none-match") == found.headers["ETag"]:
            return Response(304, (), found.headers)
        return found
