"""Reloading, in a router with no broker around it."""

import asyncio
import builtins
import gc
import os
import sys
import threading
import weakref

import pytest

from redmq_client.protocol.errors import RouteError, UnknownExchange
from redmq_server.model.errors import StartupError
from tests.plugins.test_discovery import handler, write
from tests.routing.rig import make_send, names
from tests.support.wait import wait_until

INDEXED = """
import asyncio
from redmq_server import Channel, Exchange, router

@router.route
class indexed:
    async def start(self):
        await self.redis.gate()
        self.index = {}
        self.redis.events.append("start VERSION")

    def stop(self):
        self.redis.events.append("stop VERSION")

    def binding_added(self, binding):
        self.index[binding] = 1 / len(binding.key)

    def binding_removed(self, binding):
        del self.index[binding]

    async def route(self, address, message):
        if address.key == "slow":
            await self.redis.gate()
            return {address: [Channel("first-VERSION"), Exchange("indexed@next")]}
        return {address: [Channel("VERSION"), *(binding.destination for binding in self.index)]}
"""


class Outside:
    """Stands in the place of `self.redis`, for the plugin to reach the test through."""

    def __init__(self):
        self.events, self.waiting, self.closed = [], [], False

    async def gate(self):
        if self.closed:
            self.waiting.append(opened := asyncio.Future())
            await opened

    async def reached(self):
        while not self.waiting:
            await asyncio.sleep(0.001)
        self.closed = False
        return self.waiting.pop()


@pytest.fixture(autouse=True)
def _restore_sys_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def outside():
    return Outside()


@pytest.fixture
def edit(tmp_path):
    return lambda version, text=INDEXED: write(tmp_path / "plugin.py", text.replace("VERSION", version))


@pytest.fixture
def rig(make_rig, tmp_path, edit, outside):
    edit("v1")
    rig = make_rig(paths=[str(tmp_path)], redis=outside)
    rig.run(rig.routers.start())
    return rig


def reload(rig):
    rig.run(rig.routers.reload())


def test_the_new_code_starts_and_has_the_bindings_before_the_old_stops(rig, edit, outside):
    rig.bind("indexed@k", "q")
    rig.bind("topic@#", "t")
    assert rig.reaches("indexed@") == ["q", "v1"]
    edit("v2")
    reload(rig)
    assert (rig.reaches("indexed@"), rig.reaches("topic@a")) == (["q", "v2"], ["t"])
    assert rig.statistics("indexed")["calls"] == 2
    rig.run(rig.routers.stop())
    assert outside.events == ["start v1", "start v2", "stop v1", "stop v2"]


def test_the_old_code_serves_while_the_new_starts_and_bindings_made_meanwhile_reach_both(rig, edit, outside):
    gone = rig.bind("indexed@k", "gone")

    async def scenario():
        edit("v2")
        outside.closed = True
        reloading = asyncio.create_task(rig.routers.reload())
        gate = await outside.reached()
        rig.router.remove_binding(gone)
        rig.bind("indexed@k", "late")
        assert names(*await rig.route_batch([make_send("indexed@")])) == ["late", "v1"]
        gate.set_result(None)
        await reloading

    rig.run(scenario())
    assert rig.reaches("indexed@") == ["late", "v2"]
    assert rig.statistics("indexed")["errors"] == 0


def test_a_message_in_flight_is_routed_wholly_by_the_old_version_which_stops_after_it(rig, edit, outside):
    async def scenario():
        outside.closed = True
        routing = asyncio.create_task(rig.route_batch([make_send("indexed@slow")]))
        gate = await outside.reached()
        edit("v2")
        rig.routers.reloaded.connect((switched := asyncio.Event()).set)
        reloading = asyncio.create_task(rig.routers.reload())
        await switched.wait()
        assert names(*await rig.route_batch([make_send("indexed@")])) == ["v2"]
        assert "stop v1" not in outside.events
        gate.set_result(None)
        assert names(*await routing) == ["first-v1", "v1"]
        await reloading

    rig.run(scenario())
    assert outside.events[-1] == "stop v1"


def test_another_virtual_hosts_instance_starts_before_its_first_send(rig, outside):
    rig.router = rig.routers.router("other")
    assert outside.events == ["start v1"]
    assert rig.reaches("indexed@") == ["v1"]
    assert outside.events == ["start v1"] * 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import asyncio", "def (", "plugin.py, line 2, failed to load: SyntaxError"),
        ("self.index = {}", "1 / 0", r"its start raised ZeroDivisionError.*plugin\.py, line 9"),
        ("self.index = {}", "raise SystemExit", "its start raised SystemExit"),
        ("1 / len(binding.key)", "1 / 0", r"binding_added, given the key 'k'.*plugin\.py, line 16"),
        ("def stop(self)", "def __init__(self, more)", "its __init__ raised TypeError"),
        ("class indexed", "class renamed", "the handler 'indexed' cannot be removed.*'orders' in '/'"),
    ],
)
def test_after_a_reload_that_fails_the_old_code_goes_on(rig, edit, outside, old, new, cause):
    rig.declare("orders", "indexed")
    rig.bind("orders@k", "q")
    edit("v2", INDEXED.replace(old, new))
    with pytest.raises(StartupError, match=cause):
        reload(rig)
    assert rig.reaches("orders@") == ["q", "v1"]
    assert rig.statistics("indexed")["errors"] == 0
    edit("v3")
    reload(rig)
    assert rig.reaches("orders@") == ["q", "v3"]
    wait_until(lambda: outside.events.count("start v2") == outside.events.count("stop v2"))


def test_handlers_come_and_go_with_their_files(rig, tmp_path):
    write(tmp_path / "more.py", handler("more"))
    reload(rig)
    assert rig.reaches("more@a") == ["a"]
    (tmp_path / "more.py").unlink()
    reload(rig)
    with pytest.raises(UnknownExchange):
        rig.route("more@a")


@pytest.mark.parametrize("imports", ["from helper", "from .helper", "from tools.inner", "from .tools.inner"])
def test_a_file_beside_it_is_read_afresh_and_counts_in_its_version(rig, tmp_path, imports):
    write(tmp_path / "tools" / "__init__.py", "")
    write(tmp_path / "user.py", f"{imports} import TARGET\n{handler('user', 'TARGET')}")
    helper, versions = tmp_path / ("tools/inner.py" if "tools" in imports else "helper.py"), []
    for target in "aba":
        os.utime(write(helper, f"TARGET = '{target}'"), (0, 0))
        reload(rig)
        assert rig.reaches("user@") == [target]
        versions.append((rig.statistics("user")["version"], rig.statistics("indexed")["version"]))
    assert versions[0] == versions[2] and versions[0][0] != versions[1][0] and versions[0][1] == versions[1][1]


def test_a_failed_reload_leaves_the_old_code_its_own_modules(rig, tmp_path):
    write(tmp_path / "helper.py", "TARGET = 'old'")
    write(tmp_path / "a.py", "import helper\n" + handler("user", "__import__('helper').TARGET"))
    reload(rig)
    write(tmp_path / "helper.py", "TARGET = 'new'")
    write(tmp_path / "z.py", "1 / 0")
    with pytest.raises(StartupError):
        reload(rig)
    assert rig.reaches("user@") == ["old"]


def test_an_import_inside_old_code_gets_the_old_module_while_the_new_code_starts(rig, tmp_path, outside):
    usual = builtins.__import__
    write(tmp_path / "helper.py", "TARGET = 'old'")
    write(tmp_path / "a.py", handler("user", "target()") + "def target():\n from helper import TARGET\n return TARGET")
    reload(rig)
    assert rig.reaches("user@") == ["old"]

    async def scenario():
        write(tmp_path / "helper.py", "TARGET = 'new'")
        outside.closed = True
        reloading = asyncio.create_task(rig.routers.reload())
        gate = await outside.reached()
        assert names(*await rig.route_batch([make_send("user@")])) == ["old"]
        gate.set_result(None)
        await reloading

    rig.run(scenario())
    assert rig.reaches("user@") == ["new"]
    assert builtins.__import__ is usual


def test_the_module_behind_an_installed_plugin_is_reloaded(rig, tmp_path_factory, name):
    sys.path.append(str(site := tmp_path_factory.mktemp("site")))
    write(site / "twisted" / "plugins" / "ours.py", f"from {name} import installed")
    for target in "abc":
        os.utime(write(site / f"{name}.py", handler("installed", repr(target))), (0, 0))
        reload(rig)
        assert rig.reaches("installed@") == [target]


def test_a_start_that_fails_in_one_virtual_host_fails_its_sends_and_is_tried_again(make_rig):
    tries = []

    class p:
        def start(self):
            tries.append(threading.current_thread())
            assert len(tries) > 1, "the database is down"

        def route(self, address, message):
            return {}

    rig = make_rig(p)
    with pytest.raises(RouteError, match="in start, raised AssertionError: the database is down"):
        rig.route("p@")

    async def later():
        rig.clock.advance(2)

    rig.run(later())
    assert rig.reaches("p@") == []
    assert threading.main_thread() not in tries


@pytest.mark.parametrize("count", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_reloads_leave_no_class_module_or_thread_behind(rig, tmp_path, count):
    write(tmp_path / "helper.py", "TARGET = 'a'")
    write(tmp_path / "user.py", f"from helper import TARGET\n{handler('user', 'TARGET')}")
    classes, sizes = [], []
    for _ in range(count):
        reload(rig)
        assert rig.reaches("user@") == ["a"]
        classes.append(weakref.ref(rig.routers.plugins.routes["user"]))
        sizes.append((len(sys.modules), len(sys.meta_path), len(sys.path)))
    assert sizes[1] == sizes[-1]
    wait_until(lambda: sum(each.name == "route-user" for each in threading.enumerate()) == 1)
    wait_until(lambda: not any(each.name.startswith(("load-", "stop-")) for each in threading.enumerate()))
    rig.run(asyncio.sleep(0.05))
    gc.collect()
    gc.collect()
    assert [each() for each in classes[:-1]] == [None] * (count - 1)
