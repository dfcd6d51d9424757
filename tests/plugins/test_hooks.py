"""Plugins as full exchange types."""

import asyncio
import re
import threading

import pytest

from redmq_client.protocol.errors import Invalid, RouteError
from redmq_server import Channel, router
from redmq_server.model.errors import StartupError
from redmq_server.model.records import BindingRecord
from redmq_server.model.sending import Target
from redmq_server.testing import InMemoryBroker
from tests.routing.rig import make_send


@router.route(pure=True)
class regex:
    def __init__(self):
        self.patterns = {}

    def check_binding(self, binding):
        if binding.key == "exit":
            raise SystemExit
        try:
            re.compile(binding.key)
        except re.error as error:
            raise ValueError(f"bad pattern: {error}") from None

    def binding_added(self, binding):
        self.patterns[binding] = re.compile(binding.key)

    def binding_removed(self, binding):
        del self.patterns[binding]

    def route(self, address, message):
        found = [binding.destination for binding, pattern in self.patterns.items() if pattern.match(address.key)]
        return {address: [Channel("named"), *found]}


def test_hooks_keep_an_index_and_a_bindings_destination_counts_as_bound(make_rig):
    rig = make_rig(regex)
    record = rig.bind("regex@a+$", "q")
    rig.router.add_binding(record)
    assert rig.route("regex@aa").targets == (Target("named", named=True, create=True), Target("q"))
    rig.router.remove_binding(record)
    rig.router.remove_binding(record)
    assert rig.reaches("regex@aa") == ["named"]
    assert rig.statistics("regex")["errors"] == 0


def test_a_channel_that_is_both_named_and_bound_needs_no_permission(make_rig):
    rig = make_rig(regex)
    rig.bind("regex@a", "named")
    assert rig.route("regex@a").targets == (Target("named"),)


def test_a_check_refuses_a_binding_with_its_own_words(make_rig):
    rig = make_rig(regex)
    with pytest.raises(Invalid, match=r"'regex' refuses the binding to 'regex': bad pattern"):
        rig.bind("regex@(", "q")
    with pytest.raises(RouteError, match="in check_binding, raised SystemExit"):
        rig.bind("regex@exit", "q")


def test_a_stored_binding_that_the_index_cannot_take_fails_sends_rather_than_lose_them(make_rig):
    rig = make_rig(regex)
    assert rig.reaches("regex@a") == ["named"]
    record = BindingRecord("/", "regex", "(", "channel", "q")
    rig.router.add_binding(record)
    with pytest.raises(RouteError, match=r"in binding_added.*remove the binding with the key '\('"):
        rig.route("regex@a")
    rig.router.remove_binding(record)
    assert rig.reaches("regex@a") == ["named"]


def test_a_plugin_sees_its_own_virtual_host_and_cannot_change_records(make_rig):
    seen = []

    @router.route(pure=True)
    class p:
        def __init__(self):
            seen.append((self.router.vhost, self.redis))

        def route(self, address, message):
            for binding in self.router.bindings(address.exchange):
                binding.arguments["list"].append(2)
                seen.append((binding.key, binding.destination, self.router.arguments(address.exchange)))
            return {}

    rig = make_rig(p, redis="client")
    rig.declare("x", "p", arguments={"colour": "red"})
    record = rig.bind("x@key", "q", {"list": [1]})
    rig.route("x@a")
    rig.routers.router("other").route([make_send("p@a")], "ann", bytes(8), 1)
    assert seen == [("/", "client"), ("key", Channel("q"), {"colour": "red"}), ("other", "client")]
    assert record.arguments == {"list": [1]}


def test_bindings_can_be_read_in_a_thread_while_they_change(make_rig):
    reading, changed = threading.Event(), threading.Event()

    class p:
        def route(self, address, message):
            found = []
            for binding in self.router.bindings(address.exchange):
                reading.set()
                changed.wait(30)
                found.append(binding.destination)
            return {address: found}

    rig = make_rig(p, route_seconds=60)
    records = [rig.bind("p@", name) for name in "abc"]

    async def change_midway():
        routing = asyncio.create_task(rig.route_batch([make_send("p@")]))
        await asyncio.to_thread(reading.wait, 30)
        rig.router.remove_binding(records[1])
        changed.set()
        return await routing

    [route] = rig.run(change_midway())
    assert len(route.targets) == 3
    assert rig.reaches("p@") == ["a", "c"]


def test_a_handler_that_cannot_be_made_stops_start_up(make_rig):
    class p:
        def __init__(self):
            raise KeyError("SETTING")

        def route(self, address, message):
            return {}

    with pytest.raises(StartupError, match=r"test_hooks\.py.*__init__ raised KeyError: 'SETTING'"):
        make_rig(p)


def test_in_a_broker_that_is_not_in_the_main_thread_a_loop_is_stopped_too():
    @router.route(pure=True)
    class p:
        def check_binding(self, binding):
            while True:
                pass

        def route(self, address, message):
            while address.key == "loop":
                pass
            return {address: [Channel(address)]}

    with InMemoryBroker([p], route_seconds=0.2) as broker, broker.client() as client:
        with pytest.raises(RouteError, match="'p', in check_binding, held up the broker"):
            client.bind("p@a", channel="q")
        with pytest.raises(RouteError) as failure:
            client.send_many((b"", f"p@{key}") for key in ("loop", "loop", "q"))
        assert [type(each) for each in failure.value.outcomes[:2]] == [RouteError] * 2
        assert len(client.peek("q")) == 1


def test_an_async_route_that_never_awaits_is_stopped():
    class p:
        async def route(self, address, message):
            await asyncio.sleep(0)
            while address.key == "loop":
                pass
            return {address: [Channel(address)]}

    with InMemoryBroker([p], route_seconds=3) as broker, broker.client() as client:
        with pytest.raises(RouteError, match=r"'p' held up the broker.*test_hooks\.py"):
            client.send(b"", "p@loop")
        assert client.send(b"", "p@q").routed == 1
