"""The queue that publishes every broadcast, in the same commits as the sends that are stored."""

import logging

from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.queues.base import Queue
from redmq_server.store import keys
from redmq_server.store.commit import Planned
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import BroadcastOp
from redmq_server.store.redis import Link
from redmq_server.store.results import QueueResult, Unstored

log = logging.getLogger(__name__)


class BroadcastQueue(Queue):
    def __init__(self, link: Link, pending: PendingWork) -> None:
        super().__init__(QueueKeys.of_broadcasts(link), pending)
        self._database = link.database

    def pubsub_name(self, vhost: str, name: str) -> str:
        return keys.broadcast(self._database, vhost, name)

    def plan(self) -> Planned:
        appends, elements = self._take_appends()
        return Planned(self.keys, BroadcastOp(appends), elements)

    def finish(self, result: QueueResult) -> None:
        if result.error:
            log.error("A broadcast failed: %s", result.error)
        self._answer_appends(Unstored.FAILED if result.error else [])
