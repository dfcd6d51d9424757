"""A private channel, with all that is needed to set it up again on a new connection."""

import secrets
from typing import Any

import msgspec

from redmq_client.core import log
from redmq_client.core.calls import Calls, PendingCall
from redmq_client.core.operation import Op, Wait
from redmq_client.core.restorer import Restorer
from redmq_client.core.status import Status
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_client.protocol.wire import Argument


class PrivateChannel:
    def __init__(self, options: dict[str, Any], status: Status, calls: Calls, restorer: Restorer) -> None:
        self.name = PRIVATE_PREFIX + secrets.token_hex(12)
        self.options = options
        # The arguments of each BIND.
        self.bindings: set[tuple[Argument, ...]] = set()
        self._status = status
        self._calls = calls
        self._restorer = restorer

    @property
    def declared(self) -> bool:
        return self.name in self._restorer.items

    def open(self) -> Op[None]:
        def declared(call: PendingCall) -> None:
            if not call.error:
                self._restorer.items[self.name] = self

        call = self._calls.start(*self._declaration(), repeatable=True, then=declared)
        try:
            yield from call.result()
        finally:
            # An interrupted caller will never close it, so no new connection should bring it back.
            call.then = None

    def restore(self) -> None:
        def declared(call: PendingCall) -> None:
            self._complain(call)
            if not call.error:
                for binding in self.bindings:
                    self._restorer.call(b"BIND", *binding, then=self._complain)

        self._restorer.call(*self._declaration(), then=declared)

    def delete(self) -> Op[None]:
        """With no connection there is no need to wait: the broker deletes it by itself."""
        if self._restorer.items.pop(self.name, None):
            call = self._calls.start(b"DELETE", self.name, repeatable=True)
            yield Wait(lambda: call.done or not self._status.ready)

    def _declaration(self) -> tuple[Argument, ...]:
        return b"DECLARE", self.name, b"OPTIONS", msgspec.json.encode(self.options), b"MODE", b"private"

    def _complain(self, call: PendingCall) -> None:
        if call.error:
            log.warning("could not restore the private channel %r: %s", self.name, call.error)
