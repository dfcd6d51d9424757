"""What all of the client's methods are made with."""

from collections.abc import Callable
from typing import Any

import msgspec

from redmq_client.core.connection import Connection
from redmq_client.core.operation import Driver, Op, Wait
from redmq_client.protocol.wire import Argument

Row = dict[str, Any]
Listing = list[Row]
OnProgress = Callable[[Row], object] | None


class Commands:
    """A plugin may take the name of a newer command, so those are called with the prefix `REDMQ.`."""

    _connection: Connection
    _driver: Driver

    def _json(self, *command: Argument, repeatable: bool = True) -> Op[Any]:
        return msgspec.json.decode((yield from self._connection.calls.ask(*command, repeatable=repeatable)))

    def _with_progress(self, progress: OnProgress, *command: Argument) -> Op[Row]:
        call = self._connection.calls.start(*command)
        while progress and (call.progress or not call.done):
            yield Wait(lambda: call.done or call.progress)
            latest, call.progress = call.progress, None
            if latest:
                progress(latest)
        result: Row = msgspec.json.decode((yield from call.result()))
        return result


def named(**options: Argument | None) -> list[Argument]:
    return [word for name, value in options.items() if value is not None for word in (name.upper(), value)]
