"""The broker decides: what a send, a read or a change may do, and what it does. It knows no wire format.

A front end imports only from here. It is given a `Gateway`, and gets from it a `Session` or an `Admin`.
"""

from redmq_server.broker.admin import Admin
from redmq_server.broker.broker import Broker
from redmq_server.broker.catalog import Catalog, ChannelStatus
from redmq_server.broker.channels import ChannelInfo
from redmq_server.broker.costs import Cost, Costs
from redmq_server.broker.gateway import Gateway, Ticket
from redmq_server.broker.listeners import Listener
from redmq_server.broker.peer import Peer
from redmq_server.broker.publish.failures import PASSING_ERRORS
from redmq_server.broker.publish.intake import Arrivals
from redmq_server.broker.queues.credit import Credit
from redmq_server.broker.queues.reader import MAX_ERROR_LENGTH, Reader
from redmq_server.broker.queues.receiver import Polling, Receiver
from redmq_server.broker.queues.streams.reader import StreamReader
from redmq_server.broker.reloading import ReloadReport
from redmq_server.broker.replay import Progress
from redmq_server.broker.session import Session
from redmq_server.broker.stream_replay import StreamProgress
from redmq_server.broker.streams import Start
from redmq_server.cluster.rpc import BrokerGone, Method
from redmq_server.store.streams.log import CursorStatus
from redmq_server.topology.sync import Check, unchecked

__all__ = [
    "MAX_ERROR_LENGTH",
    "PASSING_ERRORS",
    "Admin",
    "Arrivals",
    "Broker",
    "BrokerGone",
    "Catalog",
    "ChannelInfo",
    "ChannelStatus",
    "Check",
    "Cost",
    "Costs",
    "Credit",
    "CursorStatus",
    "Gateway",
    "Listener",
    "Method",
    "Peer",
    "Polling",
    "Progress",
    "Reader",
    "Receiver",
    "ReloadReport",
    "Session",
    "Start",
    "StreamProgress",
    "StreamReader",
    "Ticket",
    "unchecked",
]
