"""What a channel and its readers on this broker share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from redmq_server.clock import Clock
from redmq_server.model.options import Options
from redmq_server.model.records import ChannelRecord
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import ReaderOp
from redmq_server.store.results import QueueResult

R = TypeVar("R")


class Phase(Enum):
    OPEN = auto()
    # Redis has closed it, and it has yet to leave the topology.
    CLOSED = auto()
    # It has left the topology, or the broker is stopping.
    DELETED = auto()


@dataclass
class ChannelState:
    record: ChannelRecord
    # The options in force.
    options: Options
    keys: QueueKeys
    clock: Clock
    phase: Phase = Phase.OPEN
    # What Redis said in the last commit.
    last: QueueResult = field(default_factory=QueueResult)
    deletion: asyncio.Future[Any] | None = None
    # From the last commit that found the next message to be in the archive. It is done when that may have changed.
    refill: asyncio.Future[Any] | None = None


class Supply(Enum):
    """What is known of the messages that wait in Redis."""

    # There may be some, so new credit calls for a commit.
    UNKNOWN = auto()
    # There are none, and Redis will wake this broker when there are.
    EMPTY = auto()
    # The same, but a reader has got credit since the last op was planned, so that op may have passed it over.
    EMPTY_WITH_NEW_CREDIT = auto()


class ReaderLine(Generic[R]):
    """The readers that wait for a commit of one channel. They join and leave it themselves."""

    def __init__(self, request_commit: Callable[[bool], None], commit_requested: Callable[[], bool]) -> None:
        self.request_commit = request_commit
        self.commit_requested = commit_requested
        # New credit has called for a commit whose op is not planned yet, though it may be the one being planned.
        self.unplanned = False
        self.supply = Supply.UNKNOWN
        self.members: dict[str, R] = {}
        # Those that can take messages, in the order of their turns.
        self.with_credit: dict[R, None] = {}
        # Those that have something else for the next commit.
        self.pending: dict[R, None] = {}
        # For the op that is being planned, the suspended readers that some of those take over.
        self.resuming: list[ReaderOp] = []

    def add_pending(self, identity: str, hurry: bool = True) -> None:
        if identity in self.members:
            self.pending[self.members[identity]] = None
            self.request_commit(hurry)

    def add_credit(self, reader: R) -> None:
        if reader not in self.with_credit:
            self.with_credit[reader] = None
            if self.supply is Supply.UNKNOWN:
                self.unplanned = True
                self.request_commit(True)
            else:
                self.supply = Supply.EMPTY_WITH_NEW_CREDIT

    def remove(self, identity: str) -> None:
        if reader := self.members.pop(identity, None):
            self.with_credit.pop(reader, None)
            self.pending.pop(reader, None)
