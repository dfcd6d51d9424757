"""The Lua scripts. Redis has no `require`, so each is sent with the modules that it requires, and a stand-in for it."""

import re
from importlib.resources import files

from redmq_server.store.redis import Script

_PRELUDE = "local modules = {}\nlocal function require(name) return modules[name] end\n"


def _source(name: str) -> str:
    return (files(__package__) / "lua" / f"{name}.lua").read_text("utf-8")


def _add_modules(source: str, modules: dict[str, str]) -> None:
    """Add those that `source` requires, each after its own."""
    for name in re.findall(r"require\('(\w+)'\)", source):
        if name not in modules:
            _add_modules(required := _source(name), modules)
            modules[name] = f"modules.{name} = (function()\n{required}end)()\n"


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
