"""The options that RabbitMQ's arguments and policy keys ask for."""

import pytest

from redmq_client.protocol.errors import Invalid
from redmq_server.model.arguments import channel_options, check_policy_keys, check_queue_arguments, policy_options

STREAM = {"x-queue-type": "stream"}


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (STREAM | {"x-max-age": "7D", "x-max-length-bytes": 9}, {"stream": True, "retain": 604_800, "retain_bytes": 9}),
        ({"x-max-age": "1s", "x-max-length-bytes": 9}, {"max_bytes": 9}),
        ({"x-consumer-timeout": 1500, "x-rate": "0.5"}, {"ack_timeout": 1.5, "rate": 0.5}),
    ],
)
def test_arguments_become_the_options_of_their_kind(arguments, options):
    assert channel_options(arguments) == options


@pytest.mark.parametrize(
    "bad",
    [{"x-max-age": age} for age in ("7d", "0s", "7", 7)]
    + [{"x-rate": rate} for rate in (0, "nan", True, [1])]
    + [{"x-consumer-timeout": 0}, STREAM | {"x-message-ttl": 1}],
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(Invalid, match=list(bad)[-1]):
        check_queue_arguments(bad)


def test_a_value_that_was_stored_unchecked_has_no_effect_but_cannot_be_set_again():
    definition = {"consumer-timeout": "soon", "max-length": 1}
    assert policy_options(definition) == {"max_length": 1}
    with pytest.raises(Invalid, match="consumer-timeout"):
        check_policy_keys(definition, operator=False)
