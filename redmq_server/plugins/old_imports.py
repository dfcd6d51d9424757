"""Import statements that an old version of the plugins runs, inside its functions, while a new one takes its place.

`sys.modules` has room for one module of a name, and by then it has the new version's. So for as long as both versions
exist, and no longer, `__import__` gives the old code its own.
"""

import builtins
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import resolve_name
from types import ModuleType
from typing import Any

# By the id of an old module's globals, the modules of its version.
_kept: dict[int, Mapping[str, ModuleType]] = {}
_usual = builtins.__import__


def keep(importers: Iterable[ModuleType], modules: Mapping[str, ModuleType]) -> None:
    global _usual  # noqa: PLW0603 (imports are the whole process's)
    if not _kept and builtins.__import__ is not _import:
        _usual = builtins.__import__
    _kept.update({id(vars(importer)): modules for importer in importers})
    if _kept and builtins.__import__ is _usual:
        builtins.__import__ = _import


def forget(modules: Mapping[str, ModuleType]) -> None:
    for importer in [importer for importer, kept in _kept.items() if kept is modules]:
        del _kept[importer]
    if not _kept and builtins.__import__ is _import:
        builtins.__import__ = _usual


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,  # noqa: A002 (callers may use the built-in's own keywords)
    locals: Mapping[str, Any] | None = None,  # noqa: A002
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    if globals is not None and (modules := _kept.get(id(globals))):
        full = resolve_name("." * level + name, globals.get("__package__"))
        if full in modules and all(hasattr(modules[full], each) for each in fromlist or ()):
            top = full.partition(".")[0]
            return modules[full] if fromlist else modules.get(top) or _usual(top)
    return _usual(name, globals, locals, fromlist, level)
