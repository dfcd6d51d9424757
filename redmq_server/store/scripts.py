"""The Lua scripts. Redis has no `require`, so each is sent with the modules that it may require, and a stand-in."""

import re
from importlib.resources import files

from redmq_server.store.redis import Script

# A module is set up the first time that a run requires it. Each is a branch of one function, since a function for
# each would have to be made on every run.
_PRELUDE = """local modules, require = {}
local function set_up(name)
if false then
"""
_REQUIRE = """end
end
function require(name)
local module = modules[name]
if not module then module = set_up(name) modules[name] = module end
return module
end
"""


def _source(name: str) -> str:
    """Without comments and indentation, which Redis would only have to hash and keep."""
    lines = (line.strip() for line in (files(__package__) / "lua" / f"{name}.lua").read_text("utf-8").splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("--"))


def _add_modules(source: str, modules: dict[str, str]) -> None:
    for name in re.findall(r"require\('(\w+)'\)", source):
        if name not in modules:
            modules[name] = f"elseif name == '{name}' then\n{_source(name)}"
            _add_modules(modules[name], modules)


def load(name: str) -> Script:
    modules: dict[str, str] = {}
    _add_modules(source := _source(name), modules)
    return Script("".join([_PRELUDE, *modules.values(), _REQUIRE, source]) if modules else source)


COMMIT = load("commit")
UNDO_PUSHES = load("undo_pushes")
INSPECT = load("inspect")
MEASURE = load("measure")
PEEK = load("peek")
FIND = load("find")
READ_OUTBOX = load("read_outbox")
AMEND = load("amend")
READ_LOG = load("read_log")
READ_RECORDS = load("read_records")
HEADS = load("heads")
SWAP_SAMPLES = load("swap_samples")
ADD_HISTORY = load("add_history")
READ_HISTORY = load("read_history")
RENEW = load("renew")
NOTIFY = load("notify")
MIGRATE_FORMAT = load("migrate_format")
MIGRATE_CHANNELS = load("migrate_channels")
