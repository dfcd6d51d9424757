import pytest

from redmq_client.protocol.errors import Invalid
from redmq_server import Channel, router


@router.route
class simple:
    def route(self, address, message):
        return {address: [Channel("all")]}


@router.route
class prefix:
    def route(self, address, message):
        bindings = self.router.bindings(address.exchange)
        if any(binding.key == "boom" for binding in bindings):
            raise OSError
        return {address: [binding.destination for binding in bindings if address.key.startswith(binding.key)]}


def test_a_tap_neither_routes_a_message_nor_keeps_it_from_the_alternate(rig):
    rig.tap("topic@a.#", "tap")
    assert (rig.reaches("topic@a.b"), rig.seen_by("topic@a.b"), rig.seen_by("topic@b")) == ([], ["tap"], [])
    rig.declare("x", "topic", alternate="fanout")
    rig.bind("fanout@", "rest")
    rig.tap("x@#", "first")
    rig.tap("fanout@", "second")
    assert (rig.reaches("x@a"), rig.seen_by("x@a")) == (["rest"], ["first", "second"])


def test_a_tap_starts_and_stops_seeing_a_remembered_key(rig):
    rig.bind("direct@a", "q")
    assert rig.seen_by("direct@a") == []
    tap = rig.tap("direct@a", "tap")
    assert rig.seen_by("direct@a") == rig.seen_by("direct@a") == ["tap"]
    rig.router.remove_binding(tap)
    assert rig.seen_by("direct@a") == []


def test_taps_on_hash_see_everything_and_move_no_key(rig):
    rig.bind("hash@1", "a")
    rig.bind("hash@1", "b")
    before = [rig.reaches(f"hash@{number}") for number in range(50)]
    rig.tap("hash@#", "one")
    rig.tap("hash@1000", "two")
    assert [rig.reaches(f"hash@{number}") for number in range(50)] == before
    assert all(rig.seen_by(f"hash@{number}") == ["one", "two"] for number in range(50))


@pytest.mark.parametrize("exchange", ["channel", "broadcast", "simple"])
def test_where_bindings_mean_nothing_a_tap_sees_its_key_and_a_hash_sign_sees_all(make_rig, exchange):
    rig = make_rig(simple)
    rig.tap(f"{exchange}@a", "one")
    rig.tap(f"{exchange}@#", "every")
    assert rig.seen_by(f"{exchange}@a") == ["every", "one"]
    assert rig.seen_by(f"{exchange}@b") == ["every"]


def test_a_tap_on_channel_sees_the_nameless_exchange(rig):
    rig.channels.add("q")
    assert rig.seen_by(("", "q")) == []
    rig.tap("channel@q", "tap")
    assert rig.seen_by(("", "q")) == ["tap"]


def test_a_plugin_that_reads_bindings_judges_taps_apart_from_them(make_rig):
    rig = make_rig(prefix)
    rig.bind("prefix@ab", "q")
    rig.tap("prefix@a", "tap")
    assert (rig.reaches("prefix@abc"), rig.seen_by("prefix@abc")) == (["q"], ["tap"])
    assert (rig.reaches("prefix@ax"), rig.seen_by("prefix@ax")) == ([], ["tap"])
    assert rig.seen_by("prefix@x") == []


def test_a_tap_that_trips_its_handler_fails_no_send(make_rig):
    rig = make_rig(prefix)
    rig.bind("prefix@a", "q")
    rig.tap("prefix@boom", "tap")
    assert rig.reaches("prefix@a") == ["q"]
    assert rig.statistics("prefix")["errors"] == 1


def test_a_tap_is_checked_as_a_binding_would_be(rig):
    with pytest.raises(Invalid, match="x-match"):
        rig.tap("headers@", "tap", {"x-match": "most"})
