"""Durations and dates, as people type them."""

import time
from datetime import UTC, datetime

import pytest

from redmq_server.service.units import parse_duration, parse_moment


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("0.5", 0.5),
        ("250ms", 0.25),
        ("90s", 90),
        ("10m", 600),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("7d", 604800),
    ],
)
def test_durations_take_units(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1M", "2w", "h", "1h30", "1,5h", "9" * 400 + "d"])
def test_a_duration_that_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_a_date_with_no_offset_is_in_the_machines_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        moments = [parse_moment(text) for text in ("2027-01-31T09:00", "2027-01-31T00:00Z", "2027-01-31 01:00+01:00")]
    time.tzset()
    assert moments == [datetime(2027, 1, 31, tzinfo=UTC)] * 3


@pytest.mark.parametrize("text", ["01/02/2027", "20270131", "2027-02-30", "tomorrow", "0001-01-01T00:00+23:00"])
def test_other_dates_are_refused(text):
    with pytest.raises(ValueError, match="not a date"):
        parse_moment(text)
