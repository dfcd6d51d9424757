"""The states of a stream's reader, and what it shares with its stream."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, TypeVar

from redmq_server.broker.queues.state import ChannelState
from redmq_server.broker.queues.streams.pages import Pages

R = TypeVar("R")


class State(Enum):
    """A reader only ever moves down this list."""

    ACTIVE = auto()
    # It takes no more, and can still ack.
    STOPPED = auto()
    LEAVING = auto()
    # Redis no longer has it as this broker does, and its front end has yet to hear why.
    LOST = auto()
    CLOSED = auto()


@dataclass
class Line(Generic[R]):
    """What a stream and its readers on this broker share."""

    channel: ChannelState
    pages: Pages
    request_commit: Callable[[bool], None]
    members: dict[str, R] = field(default_factory=dict)
    # Those that have something for the next commit, and what all of them have done since the last.
    pending: dict[R, None] = field(default_factory=dict)
    delivered: int = 0
    acked: int = 0
