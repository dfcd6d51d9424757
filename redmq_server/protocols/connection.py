"""What a connection does in every protocol: it is admitted, has a time to log in, is held back, and hangs up."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from twisted.internet.protocol import Factory, Protocol

from redmq_client.protocol.errors import LimitReached
from redmq_server.broker import Gateway, Ticket
from redmq_server.clock import Timer
from redmq_server.protocols.flow import Flow


class BaseConnection(Protocol, ABC):
    """It has one deadline at a time, so setting one replaces the last."""

    transport: Any

    def __init__(self, broker: Gateway) -> None:
        self._broker = broker
        self._ticket: Ticket | None = None
        self._deadline: Timer | None = None

    def connectionMade(self) -> None:
        peer = self.transport.getPeer()
        self.host: str = peer.host
        self.address = f"[{peer.host}]:{peer.port}" if ":" in peer.host else f"{peer.host}:{peer.port}"
        self._flow = Flow(self.transport, self._buffer_changed)
        self._set_up()
        try:
            self._ticket = self._broker.admit()
        except LimitReached as error:
            self._refuse(error)
        else:
            self._start_login_timer()

    @abstractmethod
    def _set_up(self) -> None:
        """Make the parts that need the socket."""

    @abstractmethod
    def _refuse(self, error: LimitReached) -> None:
        """Tell the peer that the broker has no place for it, and close."""

    @abstractmethod
    def _login_overdue(self) -> None: ...

    @abstractmethod
    def _buffer_changed(self) -> None:
        """The socket has stopped being writable, or is so again."""

    def _start_login_timer(self) -> None:
        self._set_deadline(self._broker.limits.login_seconds, self._login_overdue)

    def _set_deadline(self, seconds: float, action: Callable[[], object]) -> None:
        self._clear_deadline()
        self._deadline = self._broker.clock.call_later(seconds, action)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _close_socket(self, seconds: float) -> None:
        """The peer has `seconds` to take what was written to it."""
        self._set_deadline(seconds, self.transport.abortConnection)
        self.transport.unregisterProducer()
        self.transport.loseConnection()

    def _release(self) -> None:
        """Give up the connection's place and its deadline."""
        self._clear_deadline()
        if self._ticket:
            self._ticket.release()


def factory_of(make: Callable[[], BaseConnection]) -> "Factory[Any]":
    factory = Factory.forProtocol(make)
    factory.noisy = False
    return factory
