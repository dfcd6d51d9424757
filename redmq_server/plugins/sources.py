"""The modules that one load of the plugins brought in, so that the next can import them afresh."""

import hashlib
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from redmq_server.plugins import old_imports
from redmq_server.plugins.imports import imported_files, with_imports

_NEVER_RELOADED = ("redmq_server", "redmq_client", "twisted", "__main__", "builtins")
_DROP_INS = "twisted.plugins."
VERSION_DIGITS = 12


class _FreshLoader(SourceFileLoader):
    """Python trusts a .pyc whose source has the same size, and the same time to the second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class Sources:
    """It is also a finder on `sys.meta_path`, for the modules that are its own."""

    def __init__(self, earlier: "Sources | None" = None) -> None:
        # By top-level name: the file or folder that a module of that name must be in, to count as a plugin's.
        self._homes: dict[str, set[Path]] = {name: set(at) for name, at in earlier._homes.items()} if earlier else {}
        # The packages that were made up for this load alone, and the files that were run as modules.
        self._packages: list[str] = []
        self._ran: dict[str, ModuleType] = {}
        self._displaced: dict[str, ModuleType] = {}
        # Its own modules, once a later load has taken their names.
        self._outgoing: dict[str, ModuleType] = {}
        self.files: set[Path] = set()
        self._imports: dict[Path, list[Path]] = {}
        if self._homes:
            self._install()

    def add_folder(self, folder: Path, package: str) -> None:
        self._packages.append(package)
        self._homes[package] = {folder}
        for entry in folder.iterdir():
            if entry.stem not in _NEVER_RELOADED:
                self._homes.setdefault(entry.stem, set()).add(entry)
        self._install()

    def add_module(self, module: ModuleType) -> None:
        self._ran[module.__name__] = module

    def add_plugins(self, classes: Iterable[type]) -> None:
        """The package that defines a plugin is the plugin's, wherever it is installed."""
        for top in {cls.__module__.partition(".")[0] for cls in classes}.difference(_NEVER_RELOADED, self._packages):
            module = sys.modules.get(top)
            places = getattr(module, "__path__", None) or filter(None, [getattr(module, "__file__", None)])
            self._homes.setdefault(top, set()).update(map(Path, places))
        files = (getattr(module, "__file__", None) or "" for module in (self._own() | self._ran).values())
        self.files.update(Path(file) for file in files if file.endswith(".py"))

    def displace(self, earlier: "Sources") -> None:
        """Take the earlier load's modules out of the way. Its code goes on with those that it has imported."""
        modules = earlier._own().items()
        self._displaced = {name: module for name, module in modules if name.partition(".")[0] not in earlier._packages}
        for name in earlier._packages:
            self._homes.pop(name, None)
        earlier._outgoing = self._displaced
        old_imports.keep([module for _, module in modules], self._displaced)
        _remove(self._displaced)

    def keep(self) -> None:
        self._displaced = {}

    def abandon(self) -> None:
        """Put back what `displace` took away."""
        _remove(self._own())
        sys.modules.update(self._displaced)
        old_imports.forget(self._displaced)
        self.release()

    def release(self) -> None:
        own = {name: module for name, module in self._own().items() if name.partition(".")[0] in self._packages}
        _remove(own | self._ran)
        old_imports.forget(self._outgoing)
        self._ran, self._displaced, self._outgoing = {}, {}, {}
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def version(self, file: Path) -> str:
        """A digest of the file, and of those among the plugins' files that it imports, directly or not.

        They are added to `files`, since one that only a function imports has not been loaded yet.
        """
        self.files.update(reached := with_imports([file], self._imported))
        digests = b"".join(map(_digest, reached))
        return hashlib.sha256(digests).hexdigest()[:VERSION_DIGITS]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._homes and not name.startswith(_DROP_INS):
            return None
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and type(spec.loader) is SourceFileLoader and self._is_own(name, spec.origin)):
            return None
        spec.loader = _FreshLoader(name, spec.origin)
        return spec

    def _install(self) -> None:
        if self not in sys.meta_path:
            finders = enumerate(sys.meta_path)
            sys.meta_path.insert(next(at for at, each in finders if each is PathFinder or type(each) is Sources), self)

    def _own(self) -> dict[str, ModuleType]:
        return {
            name: module
            for name, module in sys.modules.copy().items()
            if (name.partition(".")[0] in self._homes or name.startswith(_DROP_INS))
            and self._is_own(name, getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), ""))
        }

    def _is_own(self, name: str, place: str) -> bool:
        homes = self._homes.get(name.partition(".")[0], ())
        # A compiled extension cannot be loaded twice.
        if place.endswith(".so"):
            return False
        return name.startswith(_DROP_INS) or any(Path(place).is_relative_to(home) for home in homes)

    def _imported(self, file: Path) -> list[Path]:
        if file not in self._imports:
            self._imports[file] = imported_files(file, lambda top: {home.parent for home in self._homes.get(top, ())})
        return self._imports[file]


def _digest(file: Path) -> bytes:
    try:
        return hashlib.sha256(file.read_bytes()).digest()
    except OSError:
        return b""


def module_name(file: Path) -> str:
    return (file.parent.name if file.name == "__init__.py" else file.stem).replace(".", "_")


def _remove(modules: dict[str, ModuleType]) -> None:
    for name, module in modules.items():
        if sys.modules.get(name) is module:
            del sys.modules[name]
        # `from . import name` looks at the package first.
        package, _, last = name.rpartition(".")
        if package not in modules and getattr(sys.modules.get(package), last, None) is module:
            delattr(sys.modules[package], last)
