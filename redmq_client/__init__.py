"""The RedMQ client: `Client` for threads, and `AsyncClient` for asyncio."""

from importlib import import_module
from typing import TYPE_CHECKING

from redmq_client.client import Channel, Client, Listener, Stream
from redmq_client.message import AsyncMessage, Message
from redmq_client.outgoing import Receipt, SendOptions, Summary
from redmq_client.protocol.envelope import Death
from redmq_client.protocol.errors import (
    AccessDenied,
    Conflict,
    DeadlinePassed,
    DeliveryLost,
    Full,
    InExclusiveUse,
    Invalid,
    LimitReached,
    Locked,
    NoReply,
    NotFound,
    Overtaken,
    RedMQError,
    Rejected,
    RemoteError,
    RouteError,
    TooLarge,
    Unavailable,
    UnknownExchange,
    UnknownHandler,
    Unroutable,
)
from redmq_client.shared import ChannelOptions, StreamOptions
from redmq_client.snapshot import Peeked, Snapshot

if TYPE_CHECKING:
    from redmq_client.async_client import AsyncChannel, AsyncClient, AsyncListener, AsyncStream

__all__ = [
    "AccessDenied",
    "AsyncChannel",
    "AsyncClient",
    "AsyncListener",
    "AsyncMessage",
    "AsyncStream",
    "Channel",
    "ChannelOptions",
    "Client",
    "Conflict",
    "DeadlinePassed",
    "Death",
    "DeliveryLost",
    "Full",
    "InExclusiveUse",
    "Invalid",
    "LimitReached",
    "Listener",
    "Locked",
    "Message",
    "NoReply",
    "NotFound",
    "Overtaken",
    "Peeked",
    "Receipt",
    "RedMQError",
    "Rejected",
    "RemoteError",
    "RouteError",
    "SendOptions",
    "Snapshot",
    "Stream",
    "StreamOptions",
    "Summary",
    "TooLarge",
    "Unavailable",
    "UnknownExchange",
    "UnknownHandler",
    "Unroutable",
]


def __getattr__(name: str) -> object:
    # Importing asyncio would double the start-up time of a program that does not use it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("redmq_client.async_client"), name)
