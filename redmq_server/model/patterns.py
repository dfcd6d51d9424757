"""The regular expressions of grants and policies."""

import functools

import regex

from redmq_client.protocol.errors import Invalid

MAX_PATTERN_LENGTH = 4096
# An administrator writes the pattern but any user picks the name, so a match must not be able to run for long.
MATCH_SECONDS = 0.02


def check_pattern(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise Invalid(f"the pattern has {len(pattern)} characters; the limit is {MAX_PATTERN_LENGTH}")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise Invalid(f"{pattern!r:.80} is not a regular expression: {error}") from None


def matches(pattern: str, name: str) -> bool:
    """As in RabbitMQ, a pattern may match anywhere in the name."""
    try:
        return _search(pattern, name)
    except TimeoutError:
        return False


@functools.lru_cache(maxsize=8192)
def _search(pattern: str, name: str) -> bool:
    return regex.search(pattern, name, timeout=MATCH_SECONDS) is not None
