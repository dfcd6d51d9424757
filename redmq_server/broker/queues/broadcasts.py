"""The queue that publishes every broadcast, in the same commits as the sends that are stored."""

import logging

from redmq_server.broker.queues.base import Queue
from redmq_server.store import keys
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import BroadcastOp
from redmq_server.store.redis import Link
from redmq_server.store.results import QueueResult

log = logging.getLogger(__name__)


class BroadcastQueue(Queue):
    def __init__(self, link: Link) -> None:
        super().__init__(QueueKeys.of_broadcasts(link))
        self._database = link.database

    def pubsub_name(self, vhost: str, name: str) -> str:
        return keys.broadcast(self._database, vhost, name)

    def plan(self) -> BroadcastOp:
        appends, self._appends = self._appends, []
        return BroadcastOp(appends)

    def finish(self, result: QueueResult) -> None:
        if result.error:
            self._appends = []
            log.error("A broadcast failed: %s", result.error)
