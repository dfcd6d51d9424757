"""The broker decides: what a send, a read or a change may do, and what it does. It knows no wire format."""

from redmq_server.broker.admin import Admin
from redmq_server.broker.broker import Broker, Ticket
from redmq_server.broker.catalog import Catalog, ChannelStatus
from redmq_server.broker.channels import ChannelInfo
from redmq_server.broker.credit import Credit
from redmq_server.broker.listeners import Listener
from redmq_server.broker.peer import Peer, Polling, Receiver
from redmq_server.broker.reader import Reader
from redmq_server.broker.replay import Progress
from redmq_server.broker.reports import ConnectionReport, Counters, NodeReport, ReaderReport
from redmq_server.broker.session import Session

__all__ = [
    "Admin",
    "Broker",
    "Catalog",
    "ChannelInfo",
    "ChannelStatus",
    "ConnectionReport",
    "Counters",
    "Credit",
    "Listener",
    "NodeReport",
    "Peer",
    "Polling",
    "Progress",
    "Reader",
    "ReaderReport",
    "Receiver",
    "Session",
    "Ticket",
]
