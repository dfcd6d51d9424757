"""The parts of a connection that a reader works through."""

from typing import NamedTuple

from redmq_client.core.calls import Calls
from redmq_client.core.clock import Clock
from redmq_client.core.lease import Lease
from redmq_client.core.receivers import Receivers
from redmq_client.core.restorer import Restorer
from redmq_client.core.sender import Sender
from redmq_client.core.status import Status
from redmq_client.core.writer import Writer


class Link(NamedTuple):
    status: Status
    writer: Writer
    calls: Calls
    sender: Sender
    receivers: Receivers
    restorer: Restorer
    lease: Lease
    clock: Clock
