"""Which policy applies to a channel or exchange, and what it makes of a channel's options.

Choosing and resolving are separate steps. Resolving takes a definition, whichever policies it was made from.
"""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from redmq_client.protocol.errors import Invalid
from redmq_server.model.arguments import (
    DEAD_LETTER_KEY,
    DEAD_LETTER_STRATEGY,
    channel_options,
    channel_type,
    is_stream,
    policy_options,
    queue_type,
    stream_options,
)
from redmq_server.model.options import AMQP_DEFAULTS, DEAD_SUFFIX, FAILED, Given, Options, parse_options
from redmq_server.model.patterns import matches
from redmq_server.model.records import UNROUTABLE, ChannelRecord, ExchangeRecord, PolicyRecord

Definition = Mapping[str, Any]

CONSUMER_TIMEOUT = "x-consumer-timeout"

# The built-in channels, whose options nothing changes.
FIXED_OPTIONS = {
    UNROUTABLE: Options(
        max_attempts=None,
        dead_letter=False,
        max_length=1000,
        max_bytes=32 * 2**20,
        overflow="drop-oldest",
        max_priority=0,
    ),
    FAILED: Options(max_attempts=None, dead_letter=False, max_priority=0),
}

_STREAM_KEYS = {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}
# RabbitMQ's `unsupported_policies` for each queue type. One such key keeps the whole policy off the queue.
UNSUPPORTED_KEYS = {
    "classic": {
        *_STREAM_KEYS,
        *("delivery-limit", DEAD_LETTER_STRATEGY, "queue-leader-locator", "target-group-size"),
        *("max-in-memory-length", "max-in-memory-bytes"),
    },
    "quorum": {
        *_STREAM_KEYS,
        *("max-priority", "queue-mode", "single-active-consumer", "queue-master-locator"),
        *("ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure"),
    },
    "stream": {
        *("expires", "message-ttl", "dead-letter-exchange", DEAD_LETTER_KEY, DEAD_LETTER_STRATEGY, "delivery-limit"),
        *("max-length", "max-in-memory-length", "max-in-memory-bytes", "max-priority", "overflow", "queue-mode"),
        *("single-active-consumer", "queue-master-locator", "target-group-size"),
        *("ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure"),
    },
}
_APPLY_TO = {"classic": "classic_queues", "quorum": "quorum_queues", "stream": "streams"}
# Where a policy and the channel itself both set one of these, the lower holds, as in RabbitMQ.
_LOWER_HOLDS = ("ttl", "max_length", "max_bytes", "expires", "max_attempts", "ack_timeout")


def choose_policy(policies: Iterable[PolicyRecord], record: ChannelRecord | ExchangeRecord) -> PolicyRecord | None:
    """Of those that apply, the one with the highest priority."""
    found = (policy for policy in policies if _applies(policy, record))
    return max(found, key=lambda policy: (policy.priority, policy.name), default=None)


def _applies(policy: PolicyRecord, record: ChannelRecord | ExchangeRecord) -> bool:
    if isinstance(record, ExchangeRecord):
        return policy.apply_to in ("all", "exchanges") and matches(policy.pattern, record.name)
    kind = channel_type(record)
    if record.name == FAILED or policy.apply_to not in ("all", "queues", _APPLY_TO[kind]):
        return False
    if not matches(policy.pattern, record.name):
        return False
    if record.amqp or kind == "stream":
        return UNSUPPORTED_KEYS[kind].isdisjoint(policy.definition)
    # The limits that made a dead letter would move it on again, through ever more `.dead` channels.
    return not (record.name.endswith(DEAD_SUFFIX) and matches(policy.pattern, record.name.removesuffix(DEAD_SUFFIX)))


def under_operator(definition: Definition, ceilings: Definition) -> Definition:
    """An ordinary policy's definition, merged with an operator policy's."""
    merged = {**definition, **ceilings}
    for key in definition.keys() & ceilings.keys():
        # A negative number is no limit.
        if numbers := [value for value in (definition[key], ceilings[key]) if type(value) is int and value >= 0]:
            merged[key] = min(numbers)
    return merged


def without_exemptions(record: ChannelRecord, ceilings: Definition) -> ChannelRecord:
    """A channel's own "no limit", or its own overflow, overrides an ordinary policy but not an operator's."""
    capped = policy_options(ceilings)
    own = record.options.items()
    return replace(record, options={k: v for k, v in own if k not in capped or (v is not None and k in _LOWER_HOLDS)})


def resolve_options(record: ChannelRecord, definition: Definition) -> Options:
    """The options in force: the channel's own, over the definition's, over the defaults for its kind."""
    if fixed := FIXED_OPTIONS.get(record.name):
        return fixed
    if is_stream(record):
        return parse_options(stream_options(record.options, definition))
    # The strategy is no option, and a stored policy may hold one that was never checked.
    by_policy = policy_options({key: value for key, value in definition.items() if key != DEAD_LETTER_STRATEGY})
    own = _declared_timeout(record) | record.options
    given = _defaults(record) | by_policy | own
    for name in _LOWER_HOLDS:
        if by_policy.get(name) is not None and own.get(name) is not None:
            given[name] = min(by_policy[name], own[name])
    if record.declared:
        match own.get("dead_letter"):
            case (exchange, None):
                given["dead_letter"] = (exchange, definition.get(DEAD_LETTER_KEY))
    if queue_type(record.declared) == "quorum":
        # Here RabbitMQ prefers the policy's overflow, and a delivery limit of -1 gives way to any other.
        if "overflow" in by_policy:
            given["overflow"] = by_policy["overflow"]
        if given.get("max_attempts") is None and "max_attempts" in by_policy:
            given["max_attempts"] = by_policy["max_attempts"]
    return parse_options(given)


def _declared_timeout(record: ChannelRecord) -> Given:
    """An earlier release stored `x-consumer-timeout` unchecked, and made no option of it."""
    if record.declared and CONSUMER_TIMEOUT in record.declared.arguments:
        with contextlib.suppress(Invalid):
            return channel_options({CONSUMER_TIMEOUT: record.declared.arguments[CONSUMER_TIMEOUT]})
    return {}


def _defaults(record: ChannelRecord) -> Given:
    given: Given = dict(AMQP_DEFAULTS) if record.amqp else {}
    if record.owner:
        given["dead_letter"] = False
    if record.name.endswith(DEAD_SUFFIX):
        given |= {"max_attempts": None, "max_priority": 0}
    return given


def dead_letters_wait(record: ChannelRecord, definition: Definition) -> bool:
    """Whether the strategy is `at-least-once`. RabbitMQ would give that up under any overflow but `reject-publish`."""
    if record.declared is None or queue_type(record.declared) != "quorum":
        return False
    strategy = record.declared.arguments.get(f"x-{DEAD_LETTER_STRATEGY}", definition.get(DEAD_LETTER_STRATEGY))
    return strategy == "at-least-once" and resolve_options(record, definition).dead_letter is not False
