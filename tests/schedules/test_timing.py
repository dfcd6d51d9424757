"""When a schedule is due."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from redmq_client.protocol.errors import Invalid, TooLarge
from redmq_server.broker.schedules.state import State
from redmq_server.model.limits import Limits
from redmq_server.model.records import ScheduleRecord
from redmq_server.model.schedules import check_schedule, next_tick


def schedule(body=b"", **timing):
    return ScheduleRecord("/", "s", "guest", "channel", "q", body, **timing)


def ticks(cron, zone, start, days):
    record, begin = schedule(cron=cron, timezone=zone), datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone))
    found, time = [], begin.timestamp()
    while (time := next_tick(record, time)) < (begin + timedelta(days)).timestamp():
        found.append(datetime.fromtimestamp(time, begin.tzinfo).strftime("%d %H:%M:%S%z"))
    return found


@pytest.mark.parametrize("seconds", ["", "0 "])
def test_a_daily_job_runs_once_on_the_days_when_clocks_change(seconds):
    spring = ticks(f"{seconds}30 2 * * *", "Europe/Paris", "2027-03-27", 3)
    assert spring == ["27 02:30:00+0100", "28 03:00:00+0200", "29 02:30:00+0200"]
    autumn = ticks(f"{seconds}30 2 * * *", "Europe/Paris", "2027-10-30", 3)
    assert autumn == ["30 02:30:00+0200", "31 02:30:00+0200", "01 02:30:00+0100"]


def test_a_daily_job_at_a_midnight_that_is_skipped_still_runs():
    assert ticks("@daily", "America/Santiago", "2027-09-04 12:00", 2) == ["05 01:00:00-0300", "06 00:00:00-0300"]


def test_an_hourly_job_runs_each_hour_of_a_long_or_short_day():
    assert len(ticks("15 * * * *", "Europe/Paris", "2027-10-31", 1)) == 25
    assert len(ticks("15 * * * *", "Europe/Paris", "2027-03-28", 1)) == 23


def test_in_the_hour_that_comes_twice_a_time_that_has_passed_is_not_due_again():
    again = datetime(2027, 10, 31, 2, 15, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    due = next_tick(schedule(cron="30 2 * * *", timezone="Europe/Paris"), again.timestamp())
    assert due == datetime(2027, 11, 1, 2, 30, tzinfo=again.tzinfo).timestamp()


def test_a_sixth_field_gives_seconds():
    record = schedule(cron="*/20 * * * * *")
    assert [next_tick(record, time) for time in (6000, 6019.5, 6040, 6059.9)] == [6020, 6020, 6060, 6060]


def test_an_interval_keeps_its_phase_and_passes_over_what_was_missed():
    assert next_tick(schedule(every=10), 1003.5) == 1013.5
    assert next_tick(schedule(every=10), 1000.2, 1000) == 1010
    assert next_tick(schedule(every=10), 1057, 1000) == 1060


def test_a_clock_that_is_set_back_neither_stops_a_schedule_nor_repeats_its_last_tick():
    def due(record, now, **state):
        return State.of(record, replace(State.of(record, b"", 0), **state).encode(), now).due

    assert due(schedule(every=10), 1000, due=4610, since=4600) == 1010
    assert due(schedule(every=10), 4598, due=4610, since=4600) == 4610
    assert due(schedule(cron="@hourly"), 3000, due=36_000, since=33_000, last=3600) == 7200


@pytest.mark.parametrize(
    ("timing", "cause"),
    [
        ({}, "either"),
        ({"cron": "* * * * *", "every": 1}, "either"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "* * *"}, "wrong number of fields"),
        ({"cron": ""}, "empty"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */31 2 MON#5"}, "no day that ever comes"),
        ({"cron": "0 0 * * 1L/2,3"}, None),
        ({"cron": "@daily", "timezone": "Mars/Olympus"}, "no time zone"),
        ({"cron": "@daily", "timezone": "../../etc/passwd"}, "no time zone"),
        ({"cron": "@daily", "timezone": "Europe"}, "no time zone"),
        ({"every": 5, "timezone": "localtime"}, "no time zone"),
        *(({"every": bad}, "`every` must be") for bad in (0, -1, 0.01, float("nan"), float("inf"), True)),
    ],
)
def test_a_bad_timing_is_refused_with_its_cause(timing, cause):
    with pytest.raises(Invalid, match=cause):
        check_schedule(schedule(**timing), Limits())


def test_a_large_body_is_refused():
    with pytest.raises(TooLarge, match="limit for a schedule"):
        check_schedule(schedule(bytes(2**17 + 1), every=1), Limits())
