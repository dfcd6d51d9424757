from collections import Counter

import pytest

from redmq_client.protocol.envelope import Extras
from redmq_client.protocol.errors import Invalid
from redmq_server.model.sending import AmqpExtras

KEYS = [f"order-{number}" for number in range(4000)]


def placed(rig):
    found = {key: rig.reaches(f"hash@{key}") for key in KEYS}
    assert {len(channels) for channels in found.values()} == {1}
    return {key: channel for key, [channel] in found.items()}


@pytest.mark.parametrize("scale", [1, 10**9, 10**250])
def test_keys_spread_by_weight_however_large(rig, scale):
    weights = {"a": 1, "b": 2, "c": 5}
    for channel, weight in weights.items():
        rig.bind(f"hash@{weight * scale}", channel)
    counts = Counter(placed(rig).values())
    for channel, weight in weights.items():
        assert counts[channel] / len(KEYS) == pytest.approx(weight / 8, abs=0.03)


def test_the_order_of_bindings_makes_no_difference(make_rig):
    one, other = make_rig(), make_rig()
    for number in range(6):
        one.bind(f"hash@{number + 1}", f"q{number}")
        other.bind(f"hash@{6 - number}", f"q{5 - number}")
    assert placed(one) == placed(other)


def test_keys_go_to_the_same_channels_in_every_process(rig):
    for channel in "abc":
        rig.bind("hash@1", channel)
    assert "".join(rig.reaches(f"hash@{key}")[0] for key in KEYS[:24]) == "bcaacabbaccabaccbcbabacc"


def test_a_new_binding_moves_only_the_keys_that_it_takes(rig):
    for channel in "abcd":
        rig.bind("hash@1", channel)
    before = placed(rig)
    added = rig.bind("hash@1", "e")
    moved = [channel for key, channel in placed(rig).items() if channel != before[key]]
    assert set(moved) == {"e"}
    assert len(moved) / len(KEYS) == pytest.approx(1 / 5, abs=0.03)
    rig.router.remove_binding(added)
    assert placed(rig) == before


@pytest.mark.parametrize("weight", ["", "0", "-1", "1.5", "x", " 1", "²", "٣"])
def test_a_weight_is_a_positive_whole_number(rig, weight):
    with pytest.raises(Invalid, match="weight"):
        rig.bind(f"hash@{weight}", "q")


def test_a_header_or_the_correlation_id_can_stand_in_for_the_key(rig):
    rig.declare("by-header", "hash", arguments={"hash-header": "user"})
    rig.declare("by-id", "hash", arguments={"hash-property": "correlation_id"})
    for exchange in ("hash", "by-header", "by-id"):
        for channel in "abc":
            rig.bind(f"{exchange}@1", channel)
    for value in KEYS[:30]:
        expected = rig.reaches(f"hash@{value}")
        assert rig.reaches("by-header@same", headers={"user": value}) == expected
        assert rig.reaches("by-id@same", extras=Extras(correlation_id=value)) == expected
    assert len({rig.reaches(f"by-header@{key}")[0] for key in KEYS[:30]}) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"hash-property": "app_id"}, "app_id"),
        ({"hash-header": 1}, "name of a header"),
        ({"hash-header": "a", "hash-property": "correlation_id"}, "both"),
    ],
)
def test_what_cannot_be_hashed_is_refused_by_name(rig, arguments, cause):
    with pytest.raises(Invalid, match=cause):
        rig.declare("x", "hash", arguments=arguments)


def test_further_keys_do_not_make_further_copies(rig):
    for channel in "abc":
        rig.bind("hash@1", channel)
    assert rig.reaches("hash@k", extras=AmqpExtras(cc=tuple(KEYS[:20]))) == rig.reaches("hash@k")
