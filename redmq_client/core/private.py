"""A private channel, with all that is needed to set it up again on a new connection."""

import secrets
from typing import Any

import msgspec

from redmq_client.core.calls import Call
from redmq_client.core.connection import Core, log
from redmq_client.core.operation import Op, Wait
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_client.protocol.wire import Argument


class PrivateChannel:
    def __init__(self, core: Core, options: dict[str, Any]) -> None:
        self.name = PRIVATE_PREFIX + secrets.token_hex(12)
        self.options = options
        # The arguments of each BIND.
        self.bindings: set[tuple[Argument, ...]] = set()
        self._core = core

    def open(self) -> Op[None]:
        def declared(call: Call) -> None:
            if not call.error:
                self._core.lasting[self.name] = self

        call = self._core.call(*self._declaration(), repeatable=True, then=declared)
        try:
            yield from call.result()
        finally:
            # An interrupted caller will never close it, so no new connection should bring it back.
            call.then = None

    def restore(self) -> None:
        def declared(call: Call) -> None:
            self._complain(call)
            if not call.error:
                for binding in self.bindings:
                    self._core.restore_with(b"BIND", *binding, then=self._complain)

        self._core.restore_with(*self._declaration(), then=declared)

    def delete(self) -> Op[None]:
        """With no connection there is no need to wait: the broker deletes it by itself."""
        core = self._core
        if core.lasting.pop(self.name, None):
            call = core.call(b"DELETE", self.name, repeatable=True)
            yield Wait(lambda: call.done or not core.ready)

    def _declaration(self) -> tuple[Argument, ...]:
        return b"DECLARE", self.name, b"OPTIONS", msgspec.json.encode(self.options), b"MODE", b"private"

    def _complain(self, call: Call) -> None:
        if call.error:
            log.warning("could not restore the private channel %r: %s", self.name, call.error)
