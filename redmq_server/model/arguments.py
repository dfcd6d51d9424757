"""RabbitMQ's arguments and policies, in RedMQ's terms. AMQP, the HTTP API and imports all go through here.

As in RabbitMQ, an argument that has no meaning here is kept and ignored.
"""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from redmq_client.protocol.errors import Conflict, Invalid, UnknownHandler
from redmq_client.protocol.names import check_name
from redmq_server.model.options import MAX_RATE, MAX_SECONDS, MIN_RATE, RETENTION_OPTIONS, Given
from redmq_server.model.records import ChannelRecord, Declared, ExchangeRecord

DELAYED_TYPE = "x-delayed-message"
HASH_TYPE = "x-consistent-hash"
DEAD_LETTER_KEY = "dead-letter-routing-key"
DEAD_LETTER_STRATEGY = "dead-letter-strategy"
OVERFLOWS = {"drop-head": "drop-oldest", "reject-publish": "reject", "reject-publish-dlx": "reject-dead-letter"}
AGE_UNITS = {"Y": 365 * 86_400, "M": 30 * 86_400, "D": 86_400, "h": 3600, "m": 60, "s": 1}

Check = Callable[[Any], Any]


def _whole(least: int, most: int = 2**63 - 1) -> Check:
    def check(value: Any) -> int:
        if type(value) is not int or not least <= value <= most:
            raise Invalid(f"expected a whole number from {least} to {most}, not {value!r:.60}")
        return value

    return check


def _seconds(least_milliseconds: int) -> Check:
    check = _whole(least_milliseconds, MAX_SECONDS * 1000)
    return lambda value: check(value) / 1000


def _choice(meanings: Mapping[str, Any]) -> Check:
    def check(value: Any) -> Any:
        if not isinstance(value, str) or value not in meanings:
            raise Invalid(f"expected one of {', '.join(meanings)}, not {value!r:.60}")
        return meanings[value]

    return check


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Invalid(f"expected true or false, not {value!r:.60}")
    return value


def _rate(value: Any) -> float:
    """It may be text, since some clients' tables have no fractions."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and MIN_RATE <= float(value) <= MAX_RATE:
            return float(value)
    raise Invalid(f"expected deliveries a second, from {MIN_RATE:g} to {MAX_RATE:g}, not {value!r:.60}")


def _name(value: Any) -> str:
    return check_name(value, "name", may_be_empty=True)


def _attempts(value: Any) -> int | None:
    """A delivery limit counts the returns, so there is one attempt more. RabbitMQ 4 reads -1 as no limit."""
    limit: int = _whole(-1, 2**31 - 1)(value)
    return None if limit < 0 else limit + 1


def parse_age(value: Any) -> float:
    """The seconds in an age as RabbitMQ writes it, such as `7D`."""
    found = re.fullmatch(r"([0-9]{1,18})([YMDhms])", value) if isinstance(value, str) else None
    if not (found and int(found[1])):
        raise Invalid(f"expected a number above 0 and one of {', '.join(AGE_UNITS)}, such as '7D', not {value!r:.60}")
    return min(int(found[1]) * AGE_UNITS[found[2]], MAX_SECONDS)


class Setting(NamedTuple):
    """How one value is checked, and the option that it becomes, if it becomes one by itself."""

    check: Check
    option: str | None = None


# By the key that a policy uses. A queue's argument has "x-" in front.
SETTINGS = {
    "expires": Setting(_seconds(1), "expires"),
    "message-ttl": Setting(_seconds(0), "ttl"),
    "max-length": Setting(_whole(0), "max_length"),
    "max-length-bytes": Setting(_whole(0), "max_bytes"),
    "overflow": Setting(_choice(OVERFLOWS), "overflow"),
    "delivery-limit": Setting(_attempts, "max_attempts"),
    "max-priority": Setting(_whole(0, 255), "max_priority"),
    "single-active-consumer": Setting(_flag, "single_active"),
    "dead-letter-exchange": Setting(_name),
    DEAD_LETTER_KEY: Setting(_name),
    DEAD_LETTER_STRATEGY: Setting(_choice({"at-most-once": False, "at-least-once": True})),
    "queue-type": Setting(_choice({kind: kind for kind in ("classic", "quorum", "stream")})),
    "max-age": Setting(parse_age, "retain"),
    "consumer-timeout": Setting(_seconds(1), "ack_timeout"),
    # RedMQ's own.
    "rate": Setting(_rate, "rate"),
}
_NOT_BY_POLICY = {"max-priority", "single-active-consumer", "queue-type"}
# A stored policy may hold a value for one of these that was never checked, and that has no effect.
_MAY_BE_UNCHECKED = ("max-age", "consumer-timeout")
# What listings show for the options that a stream cannot be given.
_STREAM_FACTS: Given = {"max_attempts": None, "dead_letter": False, "max_priority": 0}
_OF_STREAMS = ("max-age", "max-length-bytes", "queue-type")
# The keys of a policy that have an effect.
POLICY_KEYS = frozenset(SETTINGS.keys() - _NOT_BY_POLICY | {"alternate-exchange"})
# How RabbitMQ's other policy keys start. They are kept with no effect, and any further key is a mistake.
_IDLE_POLICY_KEYS = (
    *("ha-", "federation-", "queue-", "stream-", "max-in-memory-"),
    *("initial-cluster-size", "target-group-size"),
)
# Those of an operator policy. Where the ordinary policy has one too, the lower number holds.
OPERATOR_KEYS = frozenset({"expires", "message-ttl", "max-length", "max-length-bytes", "delivery-limit", "overflow"})
# These tune how RabbitMQ stores a queue, and restrict nothing that a client can see.
_IDLE_OPERATOR_KEYS = ("ha-", "max-in-memory-", "queue-version", "target-group-size")


def check_policy_keys(definition: Mapping[str, Any], *, operator: bool) -> None:
    known, idle = (OPERATOR_KEYS, _IDLE_OPERATOR_KEYS) if operator else (POLICY_KEYS, _IDLE_POLICY_KEYS)
    for key in definition:
        if key not in known and not key.startswith(idle):
            what = "an operator policy" if operator else "a policy"
            raise Invalid(f"{what} has no key {key!r:.80}; the keys are {', '.join(sorted(known))}")
    for key in _MAY_BE_UNCHECKED:
        _read(definition, key, SETTINGS[key].check)


def _read(values: Mapping[str, Any], key: str, check: Check) -> Any:
    try:
        return check(values[key]) if key in values else None
    except Invalid as error:
        raise Invalid(f"invalid arg '{key}': {error}") from None


def _options(values: Mapping[str, Any], prefix: str) -> Given:
    found = {key: _read(values, prefix + key, SETTINGS[key].check) for key in SETTINGS if prefix + key in values}
    options = {option: value for key, value in found.items() if (option := SETTINGS[key].option)}
    if "dead-letter-exchange" in found:
        options["dead_letter"] = (found["dead-letter-exchange"], found.get(DEAD_LETTER_KEY))
    return options


def channel_options(arguments: Mapping[str, Any]) -> Given:
    """The options that a queue's arguments ask for."""
    if f"x-{DEAD_LETTER_KEY}" in arguments and "x-dead-letter-exchange" not in arguments:
        raise Invalid(f"invalid arg 'x-{DEAD_LETTER_KEY}': it needs 'x-dead-letter-exchange'")
    # The strategy is no option, and a stored queue may hold one that was never checked.
    options = _options({key: value for key, value in arguments.items() if key != f"x-{DEAD_LETTER_STRATEGY}"}, "x-")
    if arguments.get("x-queue-type") == "stream":
        return {"stream": True} | _retention(options)
    options.pop("retain", None)
    return options


def _retention(options: Given) -> Given:
    names = {"retain": "retain", "max_bytes": "retain_bytes"}
    return {names[name]: value for name, value in options.items() if name in names}


def check_queue_arguments(arguments: Mapping[str, Any]) -> None:
    """Raise `Invalid` unless a queue may be declared with these."""
    channel_options(arguments)
    _read(arguments, f"x-{DEAD_LETTER_STRATEGY}", SETTINGS[DEAD_LETTER_STRATEGY].check)
    if arguments.get("x-queue-type") == "stream":
        for key in SETTINGS:
            if f"x-{key}" in arguments and key not in (*_OF_STREAMS, "consumer-timeout"):
                raise Invalid(f"invalid arg 'x-{key}': a stream does not take it")


def policy_options(definition: Mapping[str, Any]) -> Given:
    """The options that a policy gives to the channels that it matches. A dead-letter key alone gives none."""
    options = _policy_options(definition)
    options.pop("retain", None)
    return options


def stream_options(own: Given, definition: Mapping[str, Any]) -> Given:
    """A stream's own options under a policy. Where both limit what it keeps, the lower holds."""
    by_policy = _retention(_policy_options(definition))
    limits = {
        name: [each[name] for each in (own, by_policy) if each.get(name) is not None] for name in RETENTION_OPTIONS
    }
    return _STREAM_FACTS | own | {name: min(values) for name, values in limits.items() if values}


def _policy_options(definition: Mapping[str, Any]) -> Given:
    checked = POLICY_KEYS.difference(_MAY_BE_UNCHECKED)
    options = _options({key: value for key, value in definition.items() if key in checked}, "")
    for key in definition.keys() & _MAY_BE_UNCHECKED:
        with contextlib.suppress(Invalid):
            options |= _options({key: definition[key]}, "")
    return options


def policy_alternate(definition: Mapping[str, Any]) -> str | None:
    """The alternate that a policy gives to the exchanges that it matches."""
    alternate: str | None = _read(definition, "alternate-exchange", _name)
    return alternate


def queue_type(declared: Declared | None) -> str:
    return str(declared.arguments.get("x-queue-type", "classic")) if declared else "classic"


def is_stream(record: ChannelRecord) -> bool:
    return "stream" in record.options


def channel_type(record: ChannelRecord) -> str:
    """The type under which RabbitMQ's users know this channel, whichever protocol declared it."""
    return "stream" if is_stream(record) else queue_type(record.declared)


def exchange_record(
    vhost: str, name: str, kind: str, durable: bool, auto_delete: bool, internal: bool, arguments: Mapping[str, Any]
) -> ExchangeRecord:
    """The exchange that an AMQP declare describes. Whether its handler is loaded is for the router to say."""
    delayed = kind == DELAYED_TYPE
    if delayed:
        kind = _read(arguments, "x-delayed-type", _name)
        if kind in (None, DELAYED_TYPE):
            raise Invalid("invalid arg 'x-delayed-type': it must name the exchange type that routes the messages")
    if not kind:
        raise UnknownHandler("the exchange type is empty")
    return ExchangeRecord(
        vhost,
        name,
        handler="hash" if kind == HASH_TYPE else kind,
        alternate=_read(arguments, "alternate-exchange", _name),
        internal=internal,
        delayed=delayed,
        declared=Declared(durable, auto_delete, dict(arguments)),
    )


def exchange_type(record: ExchangeRecord) -> str:
    """The type under which RabbitMQ's users know this exchange."""
    if record.delayed:
        return DELAYED_TYPE
    return HASH_TYPE if record.handler == "hash" else record.handler


def check_same_channel(name: str, vhost: str, old: Declared, new: Declared) -> None:
    """Raise `Conflict` unless declaring `new` where `old` stands asks for the same queue."""

    def facts(declared: Declared) -> dict[str, Any]:
        arguments = {f"x-{key}": declared.arguments.get(f"x-{key}") for key in SETTINGS if key != "consumer-timeout"}
        arguments["x-queue-type"] = queue_type(declared)
        return {"durable": declared.durable, "auto_delete": declared.auto_delete} | arguments

    _compare(f"queue '{name}' in vhost '{vhost}'", facts(old), facts(new))


def check_same_exchange(old: ExchangeRecord, new: ExchangeRecord) -> None:
    """Raise `Conflict` unless `new` asks for the exchange that `old` is. Only AMQP's declares say more than a type."""

    def facts(record: ExchangeRecord) -> dict[str, Any]:
        known: dict[str, Any] = {"type": exchange_type(record), "x-delayed-type": record.handler}
        if old.declared and new.declared and record.declared:
            known["durable"] = record.declared.durable
            known["auto_delete"] = record.declared.auto_delete
            known["internal"] = record.internal
            known["alternate-exchange"] = record.declared.arguments.get("alternate-exchange")
        return known

    _compare(f"exchange '{old.name}' in vhost '{old.vhost}'", facts(old), facts(new))


def _compare(subject: str, current: dict[str, Any], received: dict[str, Any]) -> None:
    # The words are RabbitMQ's, since clients such as kombu look for them.
    for key, value in current.items():
        if received[key] != value:
            raise Conflict(
                f"inequivalent arg '{key}' for {subject}: received {_show(received[key])} but current is {_show(value)}"
            )


def _show(value: Any) -> str:
    if value is None:
        return "none"
    return f"'{str(value).lower() if isinstance(value, bool) else value}'"
