"""What makes a broker reload its plugins with no client asking: SIGHUP, and with `--watch`, a file that changes."""

import asyncio
import contextlib
import gc
import logging
from collections.abc import AsyncIterator
from pathlib import Path

from redmq_server.broker.reloading import Reloader
from redmq_server.plugins.imports import imported_files, with_imports
from redmq_server.plugins.loading import Plugins
from redmq_server.service.hangups import on_hangup
from redmq_server.service.supervision import cancel

log = logging.getLogger(__name__)

# An editor or a deployment writes in several steps, which should make one reload.
QUIET_MILLISECONDS = 150


def freeze_imports() -> None:
    """Call it before plugins load. The collection that follows a reload then passes over the broker's own code."""
    gc.freeze()


@contextlib.asynccontextmanager
async def reloading(reloader: Reloader, *, watch: bool) -> AsyncIterator[None]:
    watching = asyncio.create_task(_watch(reloader)) if watch else None
    try:
        with on_hangup(reloader.request):
            yield
    finally:
        if watching:
            await cancel(watching)


async def _watch(reloader: Reloader) -> None:
    """Events only say when to look. What decides is how the files compare with those that were last tried."""
    from watchfiles import awatch

    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    tried, failed = await asyncio.to_thread(_survey, reloader.plugins, False), False
    while True:
        folders = await asyncio.to_thread(_folders, reloader.plugins)
        # The timeout covers what changed while nothing watched, and file systems that give no events.
        changes = awatch(
            *folders,
            watch_filter=None,
            recursive=False,
            step=QUIET_MILLISECONDS,
            rust_timeout=2000,
            yield_on_timeout=True,
        )
        try:
            async with contextlib.aclosing(changes):
                async for _ in changes:
                    if (now := await asyncio.to_thread(_survey, reloader.plugins, failed)) != tried:
                        break
        except (OSError, RuntimeError) as error:
            log.warning("Cannot watch the plugins' files: %s", error)
            await asyncio.sleep(5)
            continue
        failed = (await asyncio.shield(reloader.request())).error is not None
        # As they were before the reload where that is known, so that an edit during it makes another.
        after = await asyncio.to_thread(_survey, reloader.plugins, failed)
        tried = {file: now.get(file, stamp) for file, stamp in after.items()}


def _folders(plugins: Plugins) -> set[Path]:
    given = {Path(path).expanduser().absolute() for path in plugins.paths}
    folders = {file.parent for file in plugins.sources.files} | {
        path if path.is_dir() else path.parent for path in given
    }
    return {folder for folder in folders if folder.is_dir()}


def _survey(plugins: Plugins, widely: bool) -> dict[Path, tuple[int, int, int]]:
    """The files that a reload would read. After one that failed, the cure may be in any file beside them."""
    files = set(plugins.sources.files)
    for path in (Path(path).expanduser().absolute() for path in plugins.paths):
        folder = path if path.is_dir() else path.parent
        patterns = ("*.py", "*/*.py" if widely else "*/__init__.py", "twisted/plugins/*.py")
        files.add(path)
        files.update(file for each in patterns if widely or path.is_dir() for file in folder.glob(each))
    if widely:
        folders = _folders(plugins)
        files.update(with_imports(files, lambda file: imported_files(file, lambda _: folders)))
    stamps = {}
    for file in files:
        with contextlib.suppress(OSError):
            if file.is_file() and not file.name.startswith("."):
                status = file.stat()
                stamps[file] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return stamps
