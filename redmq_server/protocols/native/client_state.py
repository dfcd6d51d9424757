"""Who is on a connection, and what it has open. Commands receive this as `connection`."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple, TypeVar

from redmq_client.protocol.errors import AccessDenied, Conflict, Invalid, RedMQError, Unavailable
from redmq_server.auth.logins import GUEST
from redmq_server.broker import Admin, Gateway, Listener, Session
from redmq_server.model.records import UserRecord
from redmq_server.protocols.native.dispatch import Command, Commands, Needs, is_pending
from redmq_server.protocols.native.multiplexer import Multiplexer
from redmq_server.protocols.native.output import Output
from redmq_server.protocols.native.plain_readers import PlainReaders
from redmq_server.protocols.native.settling import Settler

T = TypeVar("T")


class NoTransactions(RedMQError):
    code = "EXECABORT"

    def __init__(self) -> None:
        super().__init__("RedMQ has no transactions, and runs nothing between MULTI and EXEC; pipeline without them")


class Controls(NamedTuple):
    """What a command may cause on the socket, besides writing to it."""

    logged_in: Callable[[], None]
    # With the user, the virtual host and the client's own id.
    open_session: Callable[[UserRecord, str, str | None], Awaitable[Session]]
    # Whether the client is sending something that is not being answered yet.
    stalled: Callable[[], bool]
    # Run the commands that can run now.
    pump: Callable[[], None]
    disconnect: Callable[[RedMQError | None], None]


class ClientState:
    def __init__(
        self,
        broker: Gateway,
        commands: Commands,
        settler: Settler,
        output: Output,
        controls: Controls,
        number: int,
        host: str,
        address: str,
    ) -> None:
        self.broker = broker
        self.commands = commands
        self.settler = settler
        self.output = output
        self._controls = controls
        self.number = number
        self._host = host
        self.address = address
        self.properties: dict[str, Any] = {}
        self.resp = 2
        self.vhost = "/"
        self.account: UserRecord | None = None
        self.left = False
        self.in_transaction = False
        self.multiplexer: Multiplexer | None = None
        self.readers = PlainReaders(broker, settler.receipts, output)
        # What SUBSCRIBE has opened, by address.
        self.subscriptions: dict[str, Listener] = {}
        # Whether the broker is still checking the first password that this connection gave.
        self.first_login_waits = False
        self._logins = 0
        self._session: Session | None = None
        self._may_be_guest = True
        self._tasks: set[asyncio.Future[Any]] = set()

    @property
    def user(self) -> str:
        return self._account.name

    @property
    def _account(self) -> UserRecord:
        if self.account is None:
            raise AccessDenied("log in first")
        return self.account

    def _require_session(self) -> Session:
        if self._session is None:
            raise Unavailable("the connection has closed")
        return self._session

    @property
    def session(self) -> Session:
        return self._session or self._require_session()

    @property
    def admin(self) -> Admin:
        return self.broker.admin(self.user)

    async def call(self, name: str, *arguments: object) -> Any:
        """Run another command, with this connection's permissions."""
        command = self.commands.find(name.encode())
        result = self.start(command, [word if isinstance(word, bytes) else str(word).encode() for word in arguments])
        return await result if is_pending(result) else result

    def start(self, command: Command, words: list[bytes]) -> Any:
        """The command's reply, or an awaitable of it."""
        if self.in_transaction and command.name not in ("EXEC", "DISCARD", "QUIT"):
            raise NoTransactions
        if self._session is not None or self.has(command.needs):
            return command.start(self, words)
        return self._start_later(command, words)

    def has(self, needs: Needs) -> bool:
        return self._session is not None or needs == "nothing" or (needs == "login" and self.account is not None)

    async def log_in(self, name: str, password: str) -> None:
        self.refuse_guest()
        self._logins += 1
        self.first_login_waits = self._logins == 1
        try:
            account = await self.broker.authenticate(name, password, self._host)
        finally:
            self.first_login_waits = False
        if self._session and account.name != self.user:
            raise Conflict(f"this connection is already in use as {self.user!r}")
        self.account = account
        self._controls.logged_in()

    def refuse_guest(self) -> None:
        """A client that has offered credentials never carries on as someone else."""
        self._may_be_guest = False

    async def log_in_as_guest(self) -> None:
        if self._may_be_guest:
            try:
                await self.log_in(GUEST, GUEST)
                return
            except AccessDenied:
                pass
            except RedMQError:
                self._may_be_guest = True
                raise
        raise AccessDenied(
            f"log in with a user and password ({GUEST}, if it exists, works only on the broker's machine)"
        )

    async def enter(self, vhost: str, client: str | None = None) -> None:
        if self._session is None:
            self._session = await self._controls.open_session(self._account, vhost, client)
            self.vhost = vhost
        elif vhost != self.vhost:
            raise Conflict(f"this connection is already in use in the virtual host {self.vhost!r}")

    def multiplex(self, events: Collection[str]) -> Multiplexer:
        def answered() -> None:
            self._controls.disconnect(None) if self.left else self._controls.pump()

        self.multiplexer = Multiplexer(
            self.broker,
            self.commands,
            self.output,
            events,
            self._require_session,
            self.start,
            self.spawn,
            self._controls.stalled,
            answered,
        )
        return self.multiplexer

    def disconnect(self, error: RedMQError) -> None:
        self._controls.disconnect(error)

    def drop_subscriber(self) -> None:
        """Close without a word, as Redis does, so that the client subscribes again. No message uses an attempt."""
        self.session.close(clean=False)
        self._controls.disconnect(None)

    def spawn(self, work: Awaitable[T]) -> "asyncio.Future[T]":
        """Run what ends with the connection."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def leave(self) -> None:
        """End cleanly: what is still held goes back at no cost."""
        if self._session:
            await self._session.flush()
        if closing := self._close(clean=True):
            await asyncio.shield(closing)
        self.left = True

    def vanish(self) -> None:
        """The socket has closed. Each message that the application had been given has used an attempt."""
        self._close(clean=False)
        for task in list(self._tasks):
            task.cancel()

    def _close(self, clean: bool) -> Awaitable[None] | None:
        handed = self.readers.close() | (self.multiplexer.close() if self.multiplexer else {})
        return self._session.close(clean, None if clean else handed) if self._session else None

    async def _start_later(self, command: Command, words: list[bytes]) -> Any:
        if self.account is None:
            await self.log_in_as_guest()
        if command.needs == "session":
            if self.multiplexer:
                raise Invalid(f"{command.name} needs a virtual host, and this connection has entered none")
            await self.enter(self.vhost)
        result = command.start(self, words)
        return await result if is_pending(result) else result
