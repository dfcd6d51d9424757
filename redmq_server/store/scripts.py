"""The Lua scripts. Redis has no `require`, so each is sent with the modules that it may require, and a stand-in."""

import re
from importlib.resources import files

from redmq_server.store.redis import Script

# A module is set up the first time that a run requires it.
_PRELUDE = """local sources, modules = {}, {}
local function require(name)
local module = modules[name]
if not module then module = sources[name]() modules[name] = module end
return module
end
"""


def _source(name: str) -> str:
    """Without comments and indentation, since a script that follows pushes is sent whole each time."""
    lines = (line.strip() for line in (files(__package__) / "lua" / f"{name}.lua").read_text("utf-8").splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("--"))


def _add_modules(source: str, modules: dict[str, str]) -> None:
    for name in re.findall(r"require\('(\w+)'\)", source):
        if name not in modules:
            modules[name] = f"function sources.{name}()\n{_source(name)}end\n"
            _add_modules(modules[name], modules)


def _script(name: str) -> Script:
    modules: dict[str, str] = {}
    _add_modules(source := _source(name), modules)
    return Script("".join([_PRELUDE, *modules.values(), source]) if modules else source)


COMMIT = _script("commit")
INSPECT = _script("inspect")
MEASURE = _script("measure")
PEEK = _script("peek")
FIND = _script("find")
READ_OUTBOX = _script("read_outbox")
AMEND = _script("amend")
READ_LOG = _script("read_log")
READ_RECORDS = _script("read_records")
RENEW = _script("renew")
NOTIFY = _script("notify")
MIGRATE_FORMAT = _script("migrate_format")
MIGRATE_CHANNELS = _script("migrate_channels")
