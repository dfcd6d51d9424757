"""The RedMQ broker. The names here are what a plugin imports."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from redmq_server.interfaces import ICommand, IRoute
    from redmq_server.model.address import Address
    from redmq_server.model.destinations import Broadcast, Channel, Exchange
    from redmq_server.model.message import Message, Reject
    from redmq_server.plugins.base import Handler
    from redmq_server.plugins.decorators import router

__all__ = [
    "Address",
    "Broadcast",
    "Channel",
    "Exchange",
    "Handler",
    "ICommand",
    "IRoute",
    "Message",
    "Reject",
    "router",
]

# Imported on first use, so that commands such as `redmq send` do not pay for loading Twisted.
_HOMES = {
    "Address": "model.address",
    "Broadcast": "model.destinations",
    "Channel": "model.destinations",
    "Exchange": "model.destinations",
    "Handler": "plugins.base",
    "ICommand": "interfaces",
    "IRoute": "interfaces",
    "Message": "model.message",
    "Reject": "model.message",
    "router": "plugins.decorators",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
