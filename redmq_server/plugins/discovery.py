"""Finding and running the files that hold plugins.

`twisted.plugin` says where to look, but its `getPlugins` is not used: that only logs a file that fails, trusts and
writes a `dropin.cache`, and lets one file hide another of the same name.
"""

import logging
import sys
import traceback
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import ModuleType

import twisted.plugins
from twisted.plugin import IPlugin, pluginPackagePaths
from zope.interface import implementedBy

from redmq_server.interfaces import ICommand, IRoute
from redmq_server.model.errors import StartupError
from redmq_server.plugins import old_imports
from redmq_server.plugins.decorators import collecting
from redmq_server.plugins.errors import describe, error_text
from redmq_server.plugins.sources import Sources, module_name

log = logging.getLogger(__name__)

_NEVER_PLUGINS = (".", "_", "test_", "conftest.py", "setup.py")
_TWISTEDS_OWN = ("twisted_", "cred_")

_package_numbers = count(1)
# The folders that were added to sys.path, so that a plugin can import the files beside it.
_added_folders: set[str] = set()


def installed_plugins(sources: Sources) -> list[type]:
    """The plugins in every twisted/plugins on sys.path."""
    found = []
    own = Path(twisted.plugins.__file__).parent.resolve()
    folders = [*twisted.plugins.__path__, *pluginPackagePaths("twisted.plugins")]
    # A folder that an earlier load put on sys.path was not installed there.
    folders = [folder for folder in folders if str(Path(folder).parent.parent) not in _added_folders]
    for folder in dict.fromkeys(Path(folder).resolve() for folder in folders):
        try:
            files = _files(folder)
        except OSError as error:
            log.warning("cannot look for plugins in %r: %s", str(folder), error.strerror)
            continue
        for file in files:
            # Twisted's own take long to import, and hold nothing for RedMQ.
            if folder == own and file.name.startswith(_TWISTEDS_OWN) and not _mentions_redmq(file):
                continue
            try:
                found += _run(file, "twisted.plugins", sources)
            except BaseException as error:
                if any(map(_mentions_redmq, [file, *(path for path, _ in _places(error))])):
                    raise _failure(file, error) from error
                log.warning("skipped %r, which seems not to be for RedMQ: %s", str(file), describe(error))
    sources.add_plugins(found)
    return found


def plugins_under(text: str, sources: Sources) -> list[type]:
    """The plugins in one file or folder that was given to --plugins."""
    path = Path(text).expanduser().absolute()
    try:
        if not text or not path.exists():
            raise StartupError(f"--plugins {text!r}: there is no such file or folder")
        if path.is_dir():
            folder = path
            files = [*path.glob("__init__.py"), *_files(path), *_files(path / "twisted" / "plugins")]
        else:
            folder, files = path.parent, [path]
        package = _open_folder(folder)
        sources.add_folder(folder, package)
    except OSError as error:
        raise StartupError(f"--plugins {text!r}: {error.strerror}") from None
    found = []
    for file in files:
        try:
            found += _run(file, package, sources)
        except BaseException as error:
            raise _failure(file, error) from error
    if not found and not path.is_dir():
        raise StartupError(f"{path} holds no plugin: put @router.route or @router.command above the class")
    if not found:
        log.warning("found no plugins in %r", str(path))
    sources.add_plugins(found)
    return found


def _files(folder: Path) -> list[Path]:
    """A folder's modules and packages, less those that cannot be meant as plugins."""
    if not folder.is_dir():
        return []
    entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(_NEVER_PLUGINS)]
    modules = [entry for entry in entries if entry.suffix == ".py" and not entry.is_dir()]
    return modules + [file for entry in entries if (file := entry / "__init__.py").is_file()]


def _open_folder(folder: Path) -> str:
    """Let the folder's files import each other, and return the name of a new package for them."""
    # What an earlier folder supplied under a name must not stand in for this folder's own file of that name.
    names = {entry.stem for entry in folder.iterdir()}
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        if top in names and any(_is_under(module, Path(added), top) for added in _added_folders):
            del sys.modules[name]
    if str(folder) in _added_folders and str(folder) in sys.path:
        sys.path.remove(str(folder))
    if str(folder) not in sys.path:
        # After everything installed, so that a plugin's name hides no library, but before earlier folders.
        place = next((i for i, entry in enumerate(sys.path) if entry in _added_folders), len(sys.path))
        sys.path.insert(place, str(folder))
        _added_folders.add(str(folder))
    invalidate_caches()
    spec = ModuleSpec(f"redmq_plugins_{next(_package_numbers)}", None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[spec.name] = module_from_spec(spec)
    return spec.name


def _is_under(module: ModuleType, folder: Path, name: str) -> bool:
    file = Path(getattr(module, "__file__", None) or "")
    return file == folder / f"{name}.py" or file.is_relative_to(folder / name)


def _run(file: Path, package: str, sources: Sources) -> list[type]:
    """Run one file as a module of `package`, and return its plugins."""
    name = f"{package}.{module_name(file)}"
    if name in sys.modules:
        name = f"{name}_{next(_package_numbers)}"
    spec = spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    sources.add_module(module)
    try:
        with collecting() as found:
            # Compiled afresh: a .pyc can be stale, and the folder is not ours to write in.
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return found + [cls for cls in list(vars(module).values()) if issubclass(type(cls), type) and _is_plugin(cls)]


def _is_plugin(cls: type) -> bool:
    """Whether the class was decorated, or says so with zope.interface alone."""
    if not {"__provides__", "__implemented__"} & vars(cls).keys():
        return False
    if not (IPlugin.providedBy(cls) or IPlugin in implementedBy(cls).declared):  # type: ignore[no-untyped-call]
        return False
    return any(kind.providedBy(cls) or kind.implementedBy(cls) for kind in (IRoute, ICommand))


def _mentions_redmq(file: Path) -> bool:
    try:
        return "redmq" in file.name.lower() or b"redmq" in file.read_bytes().lower()
    except OSError:
        return False


def _places(error: BaseException) -> list[tuple[Path, int | None]]:
    """The files and lines that the error passed through on its way here, outermost first."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    ours = (__file__, old_imports.__file__)
    return [(Path(name), line) for name, line in frames if name not in ours and not name.startswith("<")]


def _failure(file: Path, error: BaseException) -> StartupError:
    places = _places(error)
    lines = [line for path, line in places if path == file and line]
    where = f"{file}, line {lines[-1]}," if lines else str(file)
    text = error.msg if isinstance(error, SyntaxError) else error_text(error)
    if "null bytes" in text:
        text += "; save the file as UTF-8"
    if places and places[-1][0] != file:
        text += f" (in {places[-1][0]}, line {places[-1][1]})"
    return StartupError(f"the plugin {where} failed to load: {type(error).__name__}: {text}")
