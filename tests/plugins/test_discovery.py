import os
import subprocess
import sys

import pytest
import twisted.plugins
from twisted.plugin import IPlugin, getPlugins
from zope.interface.verify import verifyClass

from redmq_server import IRoute, router
from redmq_server.model.errors import StartupError
from redmq_server.routing import load_plugins

BUILT_IN = {"channel", "broadcast", "direct", "fanout", "topic", "headers", "hash"}
IMPORTS = """from twisted.plugin import IPlugin
from zope.interface import implementer, provider
from redmq_server import Channel, IRoute, router
"""


@pytest.fixture(autouse=True)
def _restore_sys_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def installed(tmp_path):
    """A twisted/plugins folder on sys.path."""
    sys.path.append(str(tmp_path / "site"))
    return tmp_path / "site" / "twisted" / "plugins"


def handler(name, target="address", decorators="@router.route"):
    return f"""{IMPORTS}
{decorators}
class {name}:
    def route(self, address, message):
        return {{address: [Channel({target})]}}
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def loaded(*paths):
    return load_plugins([str(path) for path in paths]).routes.keys() - BUILT_IN


def test_the_built_in_handlers_are_always_there_and_one_load_does_not_leak_into_the_next(tmp_path):
    write(tmp_path / "a.py", handler("one"))
    write(tmp_path / "twisted" / "plugins" / "b.py", handler("two"))
    assert loaded(tmp_path) == {"one", "two"}
    assert load_plugins([]).routes.keys() == BUILT_IN


@pytest.mark.parametrize(
    "decorators",
    [
        "@router.route",
        "@router.route()",
        "@router.route(pure=True)",
        "@implementer(IPlugin, IRoute)\n@router.route",
        "@router.route\n@implementer(IPlugin, IRoute)",
        "@implementer(IPlugin, IRoute)",
        "@provider(IPlugin, IRoute)",
    ],
)
def test_each_way_of_marking_a_class_is_found_in_both_places(tmp_path, installed, decorators):
    write(installed / "a.py", handler("one", decorators=decorators) + "class unmarked(one): pass\n")
    assert loaded(write(tmp_path / "b.py", handler("two", decorators=decorators))) == {"one", "two"}


@pytest.mark.parametrize("decorators", ["@router.route", "@implementer(IPlugin, IRoute)\n@router.route"])
def test_twisted_itself_finds_a_decorated_class(installed, monkeypatch, name, decorators):
    write(installed / f"{name}.py", handler("one", decorators=decorators))
    monkeypatch.setattr(twisted.plugins, "__path__", [str(installed)])
    [cls] = getPlugins(IRoute)
    assert IPlugin.providedBy(cls)
    assert verifyClass(IRoute, cls)
    assert loaded() == {"one"}


def test_twisted_itself_finds_the_built_in_handlers_and_commands(tmp_path):
    script = """
from twisted.plugin import getPlugins
from redmq_server import ICommand, IRoute
print(*(cls.__name__ for kind in (IRoute, ICommand) for cls in getPlugins(kind)))
"""
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert BUILT_IN | {"send", "receive"} <= set(found)


def test_a_plugin_takes_the_place_of_a_built_in_only_if_that_came_after_the_first_release():
    later, first = (router.command(type(name, (), {"run": print})) for name in ("pause", "send"))
    assert "PAUSE" in load_plugins([]).commands
    assert load_plugins([], [later]).commands["PAUSE"] is later
    with pytest.raises(StartupError, match="two commands are named SEND"):
        load_plugins([], [first])


def test_a_stale_or_junk_cache_is_neither_read_nor_written(installed):
    file = installed / "a.py"
    write(installed / "dropin.cache", "junk")
    for name in ("one", "two"):
        write(file, handler(name))
        os.utime(file, (0, 0))
        assert loaded() == {name}
    assert {entry.name for entry in installed.iterdir()} == {"a.py", "dropin.cache"}
    assert (installed / "dropin.cache").read_text() == "junk"


def test_a_file_saved_on_windows_loads(tmp_path, make_rig):
    file = write(tmp_path / "my plugin.v2.py", handler("one", "'é'").replace("\n", "\r\n").encode("utf-8-sig"))
    assert make_rig(paths=[file]).reaches("one@a") == ["é"]
    with pytest.raises(StartupError, match="save the file as UTF-8"):
        loaded(write(tmp_path / "wide.py", handler("one").encode("utf-16")))


@pytest.mark.parametrize("imports", ["from helper import TARGET", "from .helper import TARGET"])
def test_files_of_the_same_name_in_two_folders_stay_apart(tmp_path, make_rig, imports):
    for name in ("one", "two"):
        write(tmp_path / name / "helper.py", f"TARGET = 'for-{name}'")
        write(tmp_path / name / "plugin.py", f"{imports}\n{handler(name, 'TARGET')}")
    rig = make_rig(paths=[str(tmp_path / "one"), str(tmp_path / "two" / "plugin.py")])
    assert (rig.reaches("one@"), rig.reaches("two@")) == (["for-one"], ["for-two"])


def test_installed_files_of_the_same_name_both_load(tmp_path, installed):
    sys.path.append(str(tmp_path / "other"))
    write(installed / "a.py", handler("one"))
    write(tmp_path / "other" / "twisted" / "plugins" / "a.py", handler("two"))
    assert loaded() == {"one", "two"}


def test_a_plugin_named_like_a_library_hides_nothing(tmp_path):
    assert loaded(write(tmp_path / "json.py", "import json\njson.dumps(1)\n" + handler("one"))) == {"one"}


def test_a_file_that_is_reached_twice_is_one_plugin(tmp_path, installed):
    file = write(installed / "first.py", handler("one"))
    (tmp_path / "link.py").symlink_to(file)
    write(tmp_path / "second.py", "from link import one")
    assert loaded(file, installed, tmp_path) == {"one"}


def test_a_folder_gives_its_modules_and_packages_but_not_its_clutter(tmp_path):
    write(tmp_path / "package" / "__init__.py", "from . import routes")
    write(tmp_path / "package" / "routes.py", handler("one"))
    for name in ("._a.py", "_private.py", "test_a.py", "conftest.py", "setup.py", "notes.txt", "venv/a.py"):
        write(tmp_path / name, "raise SystemExit")
    assert loaded(tmp_path) == loaded(tmp_path / "package") == {"one"}


def test_a_name_used_twice_names_both_places(tmp_path):
    first, second = write(tmp_path / "a.py", handler("one")), write(tmp_path / "b.py", handler("one"))
    with pytest.raises(StartupError, match=f"two handlers are named one: one is {first}, line 5; .* {second}, line 5"):
        loaded(tmp_path)
    with pytest.raises(StartupError, match=r"two handlers are named one.*line 5.*line 13"):
        loaded(write(tmp_path / "c.py", handler("one") * 2))
    with pytest.raises(StartupError, match=r"two handlers are named topic: one is built-in; .*d\.py"):
        loaded(write(tmp_path / "d.py", handler("topic")))


def test_command_names_ignore_case():
    lower, upper = (router.command(type(name, (), {"run": print})) for name in ("whoami", "WhoAmI"))
    assert load_plugins([], [lower]).commands["WHOAMI"] is lower
    with pytest.raises(StartupError, match="two commands are named WHOAMI"):
        load_plugins([], [lower, upper])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def (", "line 4, failed to load: SyntaxError"),
        ("import no_such_module", "line 4, failed to load: ModuleNotFoundError: No module named 'no_such_module'"),
        ("raise SystemExit(0)", "SystemExit"),
        ("@router.route\ndef one(address, message): pass", "must be a class"),
        ("@router.route\nclass one: pass", "no method route"),
        ("@router.command\nclass one: pass", "no method run"),
        ("@router.route\nclass one:\n def route(address, message): pass", "must take (self, address, message)"),
        ("@router.route(pure=True)\nclass one:\n async def route(s, a, m): pass", "cannot be async"),
        ("@router.route(bindings='some')\nclass one: pass", "bindings must be"),
        (handler("one") + "    async def check_binding(self, binding): pass", "check_binding runs inline"),
    ],
)
def test_a_broken_plugin_stops_start_up_with_file_and_cause(tmp_path, installed, text, cause):
    for file, paths in ((tmp_path / "a.py", [tmp_path / "a.py"]), (installed / "b.py", [])):
        write(file, IMPORTS + text)
        with pytest.raises(StartupError) as refusal:
            loaded(*paths)
        assert str(file) in str(refusal.value)
        assert cause in str(refusal.value)


@pytest.mark.parametrize("text", ["1 / 0", "def ("])
def test_a_registration_is_known_for_ours_by_the_module_that_fails(installed, name, text):
    module = write(installed.parent.parent / f"{name}.py", IMPORTS + text)
    write(installed / "a.py", f"from {name} import one")
    with pytest.raises(StartupError, match=f"in {module}, line 4"):
        loaded()


@pytest.mark.parametrize("text", ["import no_such_module", "def (", "raise SystemExit"])
def test_someone_elses_broken_plugin_is_only_logged(installed, caplog, text):
    write(installed / "other.py", text)
    write(installed / "ours.py", handler("one"))
    assert loaded() == {"one"}
    assert "other.py" in caplog.text


def test_a_path_that_gives_no_plugin_is_refused(tmp_path):
    with pytest.raises(StartupError, match="no such file or folder"):
        loaded(tmp_path / "missing.py")
    with pytest.raises(StartupError, match="holds no plugin"):
        loaded(write(tmp_path / "a.py", handler("one", decorators="")))
