"""One HTTP connection: h11 parses, and a task answers the requests in turn.

Every wait has a deadline that more bytes do not extend, and the socket is read only while the task wants input.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import h11
from twisted.internet.protocol import connectionDone
from twisted.python.failure import Failure

from redmq_client.protocol.errors import LimitReached
from redmq_server.broker import Gateway
from redmq_server.protocols.connection import BaseConnection
from redmq_server.protocols.http.guard import SAFETY_HEADERS
from redmq_server.protocols.http.http import HttpError, Request, Response, split_target

log = logging.getLogger(__name__)

# How long a logged-in client may take to send a body, and any client to make room for more of a response.
TRANSFER_SECONDS = 120.0
# Closing a socket with unread input resets it, which can destroy the refusal on its way. So input is discarded first.
LINGER_SECONDS = 1.0
CLOSE_SECONDS = 10.0


class Connection(BaseConnection):
    def __init__(self, broker: Gateway, respond: Callable[[Request], Awaitable[Response]]) -> None:
        super().__init__(broker)
        self._respond = respond
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=broker.limits.max_login_bytes)
        self._arrived = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self._lost = asyncio.Event()
        self._discarding = False
        self._overdue = False
        self._refusal: HttpError | None = None
        # Of the request that is being answered.
        self._head_only = False
        self._headers: dict[str, str] = {}

    def _set_up(self) -> None:
        self._flow.set_reading(False)
        # As one of the broker's tasks it ends when the broker stops.
        self._broker.tasks.spawn(self._run()).add_done_callback(self._abort)

    def dataReceived(self, data: bytes) -> None:
        if not self._discarding:
            self._http.receive_data(data)
            self._flow.set_reading(False)
            self._arrived.set()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        # A request under way is not cancelled: half an import, or half a get, would be worse than the whole.
        for event in self._lost, self._arrived, self._writable:
            event.set()

    def _refuse(self, error: LimitReached) -> None:
        self._refusal = HttpError(503, str(error), "limit")

    def _login_overdue(self) -> None:
        self._stop_waiting()

    def _stop_waiting(self) -> None:
        self._overdue = True
        self._arrived.set()

    def _buffer_changed(self) -> None:
        self._writable.set() if self._flow.writable else self._writable.clear()

    async def _run(self) -> None:
        try:
            with suppress(ConnectionError, TimeoutError):
                try:
                    await self._serve()
                except HttpError as error:
                    await self._send(error.response, last=True)
        except Exception:
            log.exception("An HTTP connection from %s failed", self.transport.getPeer())
        await self._close()

    async def _serve(self) -> None:
        if self._refusal:
            raise self._refusal
        try:
            while request := await self._read_head():
                await self._send(await self._respond(request))
                if self._http.our_state is not h11.DONE:
                    return
                self._http.start_next_cycle()
                # Pipelined requests must not keep the loop to themselves.
                await asyncio.sleep(0)
                self._start_login_timer()
        finally:
            # Not when the socket closes, since a request under way still costs the broker.
            self._release()

    async def _next_event(self) -> Any:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if self._lost.is_set():
                    raise ConnectionResetError
                if self._overdue:
                    raise TimeoutError
                self._arrived.clear()
                self._flow.set_reading(True)
                await self._arrived.wait()
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise self._head_too_large() from None
            # h11's own text quotes the line at fault, which may hold a password.
            raise HttpError(400, "the request is not valid HTTP/1.1") from None
        return event

    def _head_too_large(self) -> HttpError:
        return HttpError(431, f"the request's headers are over {self._broker.limits.max_login_bytes} bytes")

    async def _read_head(self) -> Request | None:
        """The next request, or None if the client has sent nothing more in time."""
        limits = self._broker.limits
        self._head_only = False
        try:
            head = await self._next_event()
        except TimeoutError:
            if not self._http.trailing_data[0]:
                return None
            raise HttpError(408, f"the request's headers took over {limits.login_seconds:g} s") from None
        self._clear_deadline()
        self._overdue = False
        self._head_only = head.method == b"HEAD"
        if len(head.target) + sum(len(name) + len(value) for name, value in head.headers) > limits.max_login_bytes:
            raise self._head_too_large()
        self._headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        if "transfer-encoding" in self._headers and "content-length" in self._headers:
            raise HttpError(400, "a request cannot have both Transfer-Encoding and Content-Length")
        path, query = split_target(head.target)
        return Request(head.method.decode(), path, query, self._headers, self.host, self._read_body)

    async def _read_body(self, most: int) -> bytes:
        too_large = HttpError(413, f"the request's body is over {most} bytes", "too_large")
        if int(self._headers.get("content-length", 0)) > most:
            raise too_large
        if self._http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        self._set_deadline(TRANSFER_SECONDS, self._stop_waiting)
        try:
            while isinstance(event := await self._next_event(), h11.Data):
                body += event.data
                if len(body) > most:
                    raise too_large
        except TimeoutError:
            raise HttpError(408, f"the request's body took over {TRANSFER_SECONDS:g} s") from None
        finally:
            self._clear_deadline()
            self._overdue = False
        return bytes(body)

    def _skip_body(self) -> None:
        """Pass over as much of an unread body as has come. If that is all of it, the connection can be used again."""
        with suppress(h11.RemoteProtocolError):
            while self._http.their_state is h11.SEND_BODY and self._http.next_event() is not h11.NEED_DATA:
                pass

    async def _send(self, response: Response, last: bool = False) -> None:
        self._skip_body()
        headers = SAFETY_HEADERS | response.headers
        if response.status not in (204, 304):
            headers["Content-Length"] = str(sum(map(len, response.body)))
        if last or self._http.their_state is not h11.DONE:
            headers["Connection"] = "close"
        phrase = HTTPStatus(response.status).phrase
        self._write(h11.Response(status_code=response.status, headers=list(headers.items()), reason=phrase))
        for part in () if self._head_only else response.body:
            self._write(h11.Data(data=part))
            await self._drain()
        self._write(h11.EndOfMessage())
        await self._drain()

    def _write(self, event: h11.Event) -> None:
        if self._lost.is_set():
            raise ConnectionResetError
        self.transport.write(self._http.send(event))

    async def _drain(self) -> None:
        if not self._writable.is_set():
            await self._broker.clock.wait_for(self._writable.wait(), TRANSFER_SECONDS)

    async def _close(self) -> None:
        if self._lost.is_set():
            return
        self._discarding = True
        self._flow.set_reading(True)
        if self._input_may_follow() and await self._closed_within(LINGER_SECONDS):
            return
        self._close_socket(CLOSE_SECONDS)
        await self._lost.wait()

    def _abort(self, task: object) -> None:
        self._release()
        if not self._lost.is_set():
            self.transport.abortConnection()

    def _input_may_follow(self) -> bool:
        return self._http.our_state is not h11.IDLE and self._http.their_state not in (h11.DONE, h11.MUST_CLOSE)

    async def _closed_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await self._broker.clock.wait_for(self._lost.wait(), seconds)
        return self._lost.is_set()
