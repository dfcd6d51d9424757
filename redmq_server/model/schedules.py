"""What makes a schedule well formed, and when it is due. Times are seconds since 1970."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Raw, Struct

from redmq_client.protocol.errors import Invalid, TooLarge
from redmq_client.protocol.names import check_name
from redmq_server.model.checks import check_headers
from redmq_server.model.limits import Limits
from redmq_server.model.options import MAX_SECONDS
from redmq_server.model.records import ScheduleRecord

MIN_EVERY_SECONDS = 0.1
# Every broker keeps each schedule's message in memory.
MAX_BODY_BYTES = 128 * 2**10
MAX_SCHEDULES = 10_000

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class ScheduleInfo(Struct):
    """A schedule in a listing. `error` is why its last tick was not delivered, if it was not."""

    name: str
    vhost: str
    address: str
    cron: str | None
    every: float | None
    timezone: str
    user: str
    next: float
    last: float | None = None
    ticks: int = 0
    error: str | None = None


def check_schedule(record: ScheduleRecord, limits: Limits) -> None:
    check_name(record.name, "schedule name")
    check_name(record.user, "user name")
    check_name(record.exchange, "exchange", may_be_empty=True)
    check_name(record.key, "key", may_be_empty=True)
    if len(record.body) > (most := min(MAX_BODY_BYTES, limits.max_body_bytes)):
        raise TooLarge(f"the body has {len(record.body)} bytes; the limit for a schedule is {most}")
    if record.headers:
        check_headers(Raw(record.headers), limits)
    _zone(record.timezone)
    if (record.cron is None) == (record.every is None):
        raise Invalid("a schedule takes either `cron` or `every`")
    if record.cron is not None:
        next_tick(record, 0)
    elif isinstance(record.every, bool) or not MIN_EVERY_SECONDS <= (record.every or 0) <= MAX_SECONDS:
        raise Invalid(f"`every` must be from {MIN_EVERY_SECONDS} seconds to 100 years, not {record.every}")


def next_tick(record: ScheduleRecord, after: float, earlier: float | None = None) -> float:
    """The first tick later than `after`. Those of `every` keep in step with an `earlier` one, so they never drift."""
    if record.every is None:
        return _next_by_cron(record.cron or "", _zone(record.timezone), after)
    start = after if earlier is None else earlier
    return start + record.every * (math.floor(max(0, after - start) / record.every) + 1)


def _next_by_cron(line: str, zone: ZoneInfo, after: float) -> float:
    from cronsim import CronSim, CronSimError

    fields = _NICKNAMES.get(line.strip().lower(), check_name(line, "cron line")).split()
    # From a minute back, since the tick may be at a later second of this one.
    start = datetime.fromtimestamp(after - 60, zone)
    try:
        seconds = sorted(CronSim(" ".join(fields), start).seconds)
        # The library keeps cron's rules for the days when clocks change only for a line with no seconds.
        for minute in CronSim(" ".join(fields[-5:]), start):
            # In an hour that comes twice, it gives times from the first, which have passed.
            if ticks := [tick for second in seconds if (tick := minute.timestamp() + second) > after]:
                return ticks[0]
    except (CronSimError, ValueError, TypeError, AssertionError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "it cannot be read"
        raise Invalid(
            f"the cron line {line!r} is wrong: {cause} (its fields are minute, hour, day of month, month and day of "
            "week, as in '30 2 * * MON-FRI')"
        ) from None
    raise Invalid(f"the cron line {line!r} names no day that ever comes")


def _zone(name: str) -> ZoneInfo:
    try:
        # That one is each machine's own, and brokers must agree.
        if check_name(name, "time zone") != "localtime":
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    raise Invalid(f"no time zone is named {name!r:.260}; give one such as 'UTC' or 'Europe/Paris'")
