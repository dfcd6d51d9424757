from datetime import UTC, datetime

import pytest
from msgspec.msgpack import Ext

from redmq_client.protocol.errors import Invalid

VALUES = [1, True, "1", b"1", [1], [True], {"a": 1}, {"a": True}, 0, False, "", 1.5, Ext(1, b"1"), Ext(2, b"1")]
VALUES.append(datetime(2020, 1, 1, tzinfo=UTC))


def test_a_value_matches_only_its_own_kind_at_any_depth(rig):
    for number, value in enumerate(VALUES):
        rig.bind("headers@", str(number), {"n": value})
    for number, value in enumerate(VALUES):
        assert rig.reaches("headers@", headers={"n": value}) == [str(number)]


def test_a_whole_float_is_the_same_number(rig):
    rig.bind("headers@", "one", {"n": 1})
    assert rig.reaches("headers@", headers={"n": 1.0}) == ["one"]


def test_bindings_that_differ_only_in_arguments_are_two(rig):
    first = rig.bind("headers@", "q", {"n": 1})
    rig.bind("headers@", "q", {"n": True})
    rig.router.remove_binding(first)
    assert rig.reaches("headers@", headers={"n": 1}) == []
    assert rig.reaches("headers@", headers={"n": True}) == ["q"]


@pytest.mark.parametrize("mode", ["some", "ALL", 1, None, ["all"]])
def test_an_unknown_x_match_is_refused(rig, mode):
    with pytest.raises(Invalid, match="x-match must be one of"):
        rig.bind("headers@", "q", {"x-match": mode})
