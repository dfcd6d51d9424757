"""RabbitMQ's arguments and policies, in RedMQ's terms. AMQP, the HTTP API and imports all go through here.

As in RabbitMQ, an argument that has no meaning here is kept and ignored.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from redmq_client.protocol.errors import Conflict, Invalid, UnknownHandler
from redmq_client.protocol.names import check_name
from redmq_server.model.options import MAX_SECONDS, Given
from redmq_server.model.records import Declared, ExchangeRecord

DELAYED_TYPE = "x-delayed-message"
HASH_TYPE = "x-consistent-hash"
DEAD_LETTER_KEY = "dead-letter-routing-key"
DEAD_LETTER_STRATEGY = "dead-letter-strategy"
OVERFLOWS = {"drop-head": "drop-oldest", "reject-publish": "reject", "reject-publish-dlx": "reject-dead-letter"}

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


def _name(value: Any) -> str:
    return check_name(value, "name", may_be_empty=True)


def _attempts(value: Any) -> int | None:
    """A delivery limit counts the returns, so there is one attempt more. RabbitMQ 4 reads -1 as no limit."""
    limit: int = _whole(-1, 2**31 - 1)(value)
    return None if limit < 0 else limit + 1


def _queue_type(value: Any) -> Any:
    if value == "stream":
        raise Invalid("RedMQ has no streams; use a classic or a quorum queue")
    return _choice({"classic": "classic", "quorum": "quorum"})(value)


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
    "queue-type": Setting(_queue_type),
}
_NOT_BY_POLICY = {"max-priority", "single-active-consumer", "queue-type"}
# The keys of a policy that have an effect.
POLICY_KEYS = frozenset(SETTINGS.keys() - _NOT_BY_POLICY | {"alternate-exchange"})
# How RabbitMQ's other policy keys start. They are kept with no effect, and any further key is a mistake.
_IDLE_POLICY_KEYS = (
    *("ha-", "federation-", "queue-", "stream-", "max-in-memory-", "max-age"),
    *("consumer-timeout", "initial-cluster-size", "target-group-size"),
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
    return _options({key: value for key, value in arguments.items() if key != f"x-{DEAD_LETTER_STRATEGY}"}, "x-")


def check_queue_arguments(arguments: Mapping[str, Any]) -> None:
    """Raise `Invalid` unless a queue may be declared with these."""
    channel_options(arguments)
    _read(arguments, f"x-{DEAD_LETTER_STRATEGY}", SETTINGS[DEAD_LETTER_STRATEGY].check)


def policy_options(definition: Mapping[str, Any]) -> Given:
    """The options that a policy gives to the channels that it matches. A dead-letter key alone gives none."""
    return _options({key: value for key, value in definition.items() if key in POLICY_KEYS}, "")


def policy_alternate(definition: Mapping[str, Any]) -> str | None:
    """The alternate that a policy gives to the exchanges that it matches."""
    alternate: str | None = _read(definition, "alternate-exchange", _name)
    return alternate


def queue_type(declared: Declared | None) -> str:
    return str(declared.arguments.get("x-queue-type", "classic")) if declared else "classic"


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
        arguments = {f"x-{key}": declared.arguments.get(f"x-{key}") for key in SETTINGS}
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
