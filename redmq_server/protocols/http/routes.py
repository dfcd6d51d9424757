"""The table from a method and a path under /api to the function that answers it."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import HttpError, Response, json_response
from redmq_server.protocols.http.listing import choose_columns

Answer = Callable[..., Awaitable[Any]]
A = TypeVar("A", bound=Answer)


class Route(NamedTuple):
    method: str
    # A segment such as `{vhost}` takes any text, and passes it under that name.
    segments: tuple[str, ...]
    answer: Answer
    # Whether it heeds `If-Match`.
    conditional: bool

    def literals(self) -> int:
        return sum(not segment.startswith("{") for segment in self.segments)

    def match(self, path: tuple[str, ...]) -> dict[str, str] | None:
        if len(path) != len(self.segments):
            return None
        pairs = list(zip(self.segments, path, strict=True))
        if any(own != given for own, given in pairs if not own.startswith("{")):
            return None
        return {own.strip("{}"): given for own, given in pairs if own.startswith("{")}


class Routes:
    """A function returns a `Response`, None for "no content", or a value to send as JSON."""

    table: list[Route]

    def __init__(self, *parts: "Routes") -> None:
        # Where two match, the later wins, so a path such as `users/bulk-delete` goes after `users/{name}`.
        self.table = sorted((route for part in parts for route in part.table), key=Route.literals)

    def __call__(self, method: str, *paths: str, conditional: bool = False) -> Callable[[A], A]:
        def add(answer: A) -> A:
            self.table += [Route(method, tuple(path.split("/")), answer, conditional) for path in paths]
            return answer

        return add

    def find(self, path: tuple[str, ...]) -> dict[str, tuple[Route, dict[str, str]]]:
        """By method, the route of a path under /api, and the names in it."""
        return {route.method: (route, names) for route in self.table if (names := route.match(path)) is not None}

    async def answer(self, call: ApiRequest, previews: "Routes") -> Response:
        """A request that asks for a dry run or sets a condition is never simply carried out."""
        method, path = call.request.method, call.request.path[1:]
        if not (found := self.find(path)):
            raise HttpError(404, "RedMQ's API has no such path", "Object Not Found")
        if not (chosen := found.get("GET" if method == "HEAD" else method)):
            raise HttpError(405, f"this path takes {', '.join(found)}", headers={"Allow": ", ".join(found)})
        if chosen[0].method != "GET":
            if "if-match" in call.request.headers and not chosen[0].conditional:
                raise HttpError(400, "this request cannot be made with If-Match")
            if call.flag("dry_run") and not (chosen := previews.find(path).get(method)):
                raise HttpError(400, "this request has no dry run")
        result = await chosen[0].answer(call, **chosen[1])
        if result is None:
            return Response(204)
        if isinstance(result, Struct):
            result = asdict(result)
        if isinstance(result, dict):
            result = choose_columns(result, call.query.get("columns", ""))
        return result if isinstance(result, Response) else json_response(result)
