"""One call into a plugin's code."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct


class PluginCall(Struct, eq=False, kw_only=True):
    """Running it never raises: it keeps its result, or sets `error`. An error counts even if a result follows it."""

    error: BaseException | None = None
    started: float = 0.0
    seconds: float = 0.0
    done: bool = False

    def run(self) -> None:
        raise NotImplementedError

    async def run_async(self) -> None:
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error


class FunctionCall(PluginCall, eq=False):
    """A call of a plain function, whose result is kept as it is."""

    function: Callable[[], Any]
    result: Any = None

    def run(self) -> None:
        try:
            self.result = self.function()
        except BaseException as error:
            self.fail(error)
