"""What policies make of a channel's options, given the records as Redis holds them."""

import msgspec
import pytest

from redmq_client.protocol.errors import Invalid
from redmq_server.model.arguments import channel_options, check_queue_arguments, policy_options
from redmq_server.model.options import FAILED
from redmq_server.model.records import ChannelRecord, Declared, PolicyRecord
from redmq_server.topology.policies import choose_policy, dead_letters_wait, resolve_options

QUORUM = {"x-queue-type": "quorum"}
DLX = {"x-dead-letter-exchange": "dlx"}
AT_LEAST_ONCE = {"dead-letter-strategy": "at-least-once"}


def queue(arguments):
    record = ChannelRecord("/", "q", channel_options(arguments), Declared(arguments=arguments), amqp=True)
    return msgspec.msgpack.decode(msgspec.msgpack.encode(record), type=ChannelRecord)


def policy(definition, name="p", priority=0):
    return PolicyRecord("/", name, ".*", definition, priority=priority)


@pytest.mark.parametrize("definition", [{"delivery-limit": 1}, {"ha-mode": "all"}, {"max-age": "1D"}])
def test_any_key_matches_a_native_channel(definition):
    assert choose_policy([policy(definition)], ChannelRecord("/", "c"))


def test_a_policy_that_does_not_fit_the_queue_type_gives_way_to_the_next():
    policies = [policy({"delivery-limit": 1}, "limit", 2), policy({"ha-mode": "all"}, "ha", 1), policy({}, "rest")]
    assert choose_policy(policies, queue({})).name == "ha"
    assert choose_policy(policies, queue(QUORUM)).name == "limit"
    assert choose_policy(policies[1:], queue(QUORUM)).name == "rest"


@pytest.mark.parametrize(
    ("arguments", "definition", "address"),
    [
        (DLX, {"dead-letter-routing-key": "p"}, ("dlx", "p")),
        (DLX, {"dead-letter-exchange": "other", "dead-letter-routing-key": ""}, ("dlx", "")),
        (DLX, {"dead-letter-exchange": "other"}, ("dlx", None)),
        (DLX | {"x-dead-letter-routing-key": "a"}, {"dead-letter-routing-key": "p"}, ("dlx", "a")),
        ({}, {"dead-letter-routing-key": "p"}, False),
    ],
)
def test_the_dead_letter_exchange_and_key_are_resolved_apart(arguments, definition, address):
    assert resolve_options(queue(arguments), definition).dead_letter == address


def test_a_native_channel_keeps_its_own_dead_letter_address_whole():
    record = ChannelRecord("/", "c", {"dead_letter": ["dlx", None]})
    assert resolve_options(record, {"dead-letter-routing-key": "p"}).dead_letter == ("dlx", None)


@pytest.mark.parametrize(("own", "by_policy", "attempts"), [(1, 3, 2), (3, 1, 2), (-1, 3, 4), (3, -1, 4)])
def test_the_stricter_delivery_limit_holds(own, by_policy, attempts):
    record = queue(QUORUM | {"x-delivery-limit": own})
    assert resolve_options(record, {"delivery-limit": by_policy}).max_attempts == attempts


@pytest.mark.parametrize(
    ("arguments", "definition", "waits"),
    [
        (QUORUM | DLX, {}, False),
        (QUORUM | DLX, AT_LEAST_ONCE, True),
        (QUORUM | DLX | {"x-dead-letter-strategy": "at-least-once", "x-overflow": "drop-head"}, {}, True),
        (QUORUM | DLX | {"x-dead-letter-strategy": "at-most-once"}, AT_LEAST_ONCE, False),
        (QUORUM | {"x-dead-letter-strategy": "at-least-once"}, {"dead-letter-exchange": "dlx"}, True),
        (QUORUM, AT_LEAST_ONCE, False),
        (DLX | {"x-dead-letter-strategy": "at-least-once"}, {}, False),
    ],
)
def test_dead_letters_wait_on_a_quorum_queue_that_asks_for_it(arguments, definition, waits):
    assert dead_letters_wait(queue(arguments), definition) is waits


def test_an_unknown_strategy_is_refused_but_one_that_is_stored_does_no_harm():
    arguments, definition = QUORUM | DLX | {"x-dead-letter-strategy": "always"}, {"dead-letter-strategy": "always"}
    for check, values in ((check_queue_arguments, arguments), (policy_options, definition)):
        with pytest.raises(Invalid, match="at-most-once, at-least-once"):
            check(values)
    assert resolve_options(queue(arguments), definition).dead_letter == ("dlx", None)


def test_nothing_limits_the_channel_of_failed_messages():
    record, definition = ChannelRecord("/", FAILED, {"max_length": 1}), {"message-ttl": 1, "expires": 1}
    assert choose_policy([policy(definition)], record) is None
    options = resolve_options(record, definition)
    assert {options.max_length, options.max_bytes, options.ttl, options.expires, options.max_attempts} == {None}
    assert (options.dead_letter, options.max_priority) == (False, 0)


@pytest.mark.parametrize(("argument", "timeout"), [(5000, 5), ("5s", None)])
def test_a_consumer_timeout_that_was_stored_with_no_option_holds_if_it_is_sound(argument, timeout):
    record = ChannelRecord("/", "q", {}, Declared(arguments={"x-consumer-timeout": argument}), amqp=True)
    assert resolve_options(record, {}).ack_timeout == timeout
