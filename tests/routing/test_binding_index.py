"""The topology's listings, which are views of the index that routing uses."""

from redmq_server.model.records import BindingRecord, VhostRecord
from redmq_server.topology.vhost import Vhost


def test_a_binding_is_listed_from_both_ends_once_and_leaves_nothing_behind(rig):
    vhost = Vhost(VhostRecord("/"), rig.router, {})
    binding, tap = rig.bind("topic@a", "q", {"n": 1}), rig.tap("topic@#", "watcher")
    vhost.put_binding(BindingRecord("/", "topic", "a", "channel", "q", {"n": 1}))
    assert list(vhost.bindings()) == [binding, tap]
    assert dict(vhost.bindings_from["topic"]) == {binding.identity(): binding, tap.identity(): tap}
    assert list(vhost.bindings_to["channel", "q"].values()) == [binding]
    assert (vhost.taps, vhost.binding_count("topic"), vhost.has_binding(binding)) == ({"watcher": tap}, 1, True)
    for record in (binding, tap, binding):
        vhost.remove_binding(record)
    assert vhost.bindings_from == vhost.bindings_to == vhost.taps == {}
    assert rig.reaches("topic@a") == rig.seen_by("topic@a") == []


def test_a_tap_on_the_default_exchange_is_listed_there_alone(rig):
    vhost = Vhost(VhostRecord("/"), rig.router, {})
    taps = [rig.tap(("", "q"), "one"), rig.tap("channel@q", "other")]
    assert list(vhost.bindings()) == taps
    assert [len(vhost.bindings_from[name]) for name in ("", "channel")] == [1, 1]
    assert rig.seen_by("channel@q") == ["one", "other"]
