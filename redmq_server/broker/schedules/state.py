"""A schedule's state in Redis, which every broker reads and any may replace."""

import secrets
from datetime import UTC, datetime
from typing import Literal, Self

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from redmq_client.protocol.envelope import Send, decode_headers
from redmq_server.broker.maintenance.letters import PinnedRoute
from redmq_server.model.records import ScheduleRecord
from redmq_server.model.schedules import next_tick

Timing = tuple[str | None, float | None, str]

# When the clock is set back by less than this, a schedule just waits for it.
STEP_SECONDS = 5.0


class Pinned(Struct, frozen=True, omit_defaults=True):
    """Where the latest tick goes, or why it goes nowhere. It is here until the tick has been stored."""

    route: PinnedRoute
    error: str | None = None
    # Which of the broker's own channels keeps a tick that has an `error`.
    kept: Literal["failed", "unroutable"] | None = None


class State(Struct, frozen=True, omit_defaults=True):
    # What `due` was worked out from.
    timing: Timing
    # The first half of its messages' ids. The second is the number of the tick.
    origin: bytes
    due: float
    # When `due` was worked out.
    since: float
    ticks: int = 0
    # When the latest tick was due, and the broker that took it.
    last: float | None = None
    node: str = ""
    pinned: Pinned | None = None
    error: str | None = None

    @classmethod
    def of(cls, record: ScheduleRecord, stored: bytes, now: float) -> Self:
        """The stored state, brought into line with a new schedule, a new timing, or a clock that was set back."""
        timing = (record.cron, record.every, record.timezone if record.cron else "")
        if not stored:
            return cls(timing, secrets.token_bytes(8), next_tick(record, now), now)
        state = cls.decode(stored)
        if state.timing == timing and now > state.since - STEP_SECONDS:
            return state
        if (due := next_tick(record, now)) == state.last:
            due = next_tick(record, due)
        return replace(state, timing=timing, due=due, since=now)

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        return msgspec.msgpack.decode(stored, type=cls)

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


def send_of(record: ScheduleRecord, due: float) -> Send:
    """The message of the tick that is due then."""
    tick = datetime.fromtimestamp(due, UTC).isoformat(timespec="milliseconds")
    headers = decode_headers(Raw(record.headers)) | {"x-schedule": record.name, "x-schedule-tick": tick}
    return Send(record.exchange, record.key, record.body, record.kind, None, Raw(msgspec.msgpack.encode(headers)))
