"""Answering for what this broker's readers hold. Redis has the messages, but only their broker knows since when."""

import heapq
from collections.abc import Iterator

from redmq_server.broker.jobs import HOLDINGS, REVOKE, Holding
from redmq_server.broker.queues.reader import Reader
from redmq_server.broker.session import Session
from redmq_server.broker.sessions import Sessions
from redmq_server.cluster.rpc import Rpc


class Holdings:
    def __init__(self, sessions: Sessions, rpc: Rpc) -> None:
        self._sessions = sessions
        rpc.serve(HOLDINGS, self._list)
        rpc.serve(REVOKE, self._revoke)

    async def _list(self, request: tuple[str, str, int]) -> list[Holding]:
        vhost, channel, limit = request
        holders = ((session, reader) for session, reader in self._readers(vhost, channel) if reader.held)
        holdings: list[Holding] = []
        # The ages of the oldest `limit` so far, youngest first. What is younger than all of them is never shown.
        ages: list[float] = []
        for session, reader in sorted(holders, key=lambda pair: -(pair[1].oldest_age or 0)):
            messages = reader.unsettled(limit, older_than=ages[0] if ages and len(ages) == limit else -1)
            for message in messages:
                (heapq.heappush if len(ages) < limit else heapq.heappushpop)(ages, message.age)
            if messages:
                address = session.peer.address if session.peer else ""
                holdings.append(
                    Holding(reader.id, reader.token, reader.label, session.id, address, session.user, messages)
                )
        return holdings

    async def _revoke(self, request: tuple[str, str, str, int]) -> bool:
        vhost, channel, identity, tag = request
        reader = next((reader for _, reader in self._readers(vhost, channel) if reader.id == identity), None)
        if reader is None or not reader.revoke(tag):
            return False
        await reader.flush()
        return True

    def _readers(self, vhost: str, channel: str) -> Iterator[tuple[Session, Reader]]:
        for session in self._sessions:
            if session.vhost.name == vhost:
                yield from ((session, reader) for reader in session.readers if reader.record.name == channel)
