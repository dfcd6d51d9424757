"""Sizes, durations and moments, as people type them. Each raises ValueError with what would have been right."""

import math
import re
from datetime import datetime

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d*\.?\d+)(ms|[smhd])"


def parse_size(text: str) -> int:
    """A number of bytes, as in `4096`, `512mb` or `2GiB`."""
    match = re.fullmatch(r"(\d+) ?(?:([kmgt])i?)?b?", str(text).strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 65536, 512mb or 2gb")
    return int(match[1]) << 10 * " kmgt".index(match[2] or " ")


def parse_duration(text: str) -> float:
    """Seconds, as in `0.5`, `90s`, `10m` or `1h30m`. There are no capitals, since `1M` is a month to RabbitMQ."""
    spelt = str(text).strip()
    if re.fullmatch(f"({_PART})+", spelt):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, spelt))
    else:
        try:
            seconds = float(spelt)
        except ValueError:
            seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{text!r} is not a duration such as 30 (seconds), 0.5, 90s, 10m, 2h or 7d")
    return seconds


def parse_moment(text: str) -> datetime:
    """An ISO 8601 date, with or without a time. With no offset, it is in this machine's time zone."""
    try:
        # Python also reads 20270131 as a date, which here could be a number of seconds or an offset.
        if re.match(r"\d{4}-", text.strip()):
            return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text!r} is not a date such as 2027-01-31, 2027-01-31T09:00 or 2027-01-31T09:00+01:00")
