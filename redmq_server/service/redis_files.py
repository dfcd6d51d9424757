"""The files in a private Redis's folder: which one it appends to, and which a killed Redis left behind."""

import contextlib
import re
from pathlib import Path

# Redis 6.2 has one file. Later ones have a folder, where a manifest lists a base file and then incremental ones.
SINGLE_FILE = "appendonly.aof"
PARTS_FOLDER = "appendonlydir"
MANIFEST_LINE = re.compile(r"^file (?P<name>[\w.]+) seq (?P<number>\d+) type (?P<type>\w)", re.MULTILINE)


def last_written(folder: Path) -> Path | None:
    """The append-only file that took Redis's last write."""
    # A base file that is not .rdb was an older Redis's single file.
    names = [part["name"] for part in _manifest(folder) if part["type"] != "h" and part["name"].endswith(".aof")]
    parts = [folder / PARTS_FOLDER / name for name in names]
    candidates = reversed(parts or [folder / SINGLE_FILE])
    return next((path for path in candidates if path.is_file() and path.stat().st_size), None)


def has_data(folder: Path) -> bool:
    return (folder / SINGLE_FILE).exists() or (folder / PARTS_FOLDER).exists()


def temporary_bytes(folder: Path) -> int:
    """How much a rewrite that is under way has written."""
    total = 0
    for path in folder.glob("temp-rewriteaof-*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def remove_leftovers(folder: Path) -> int:
    """Remove what unfinished rewrites and snapshots wrote, and return its size. No Redis may be running."""
    patterns = ["temp-*.aof", "temp-*.rdb", f"{PARTS_FOLDER}/temp-*"]
    # A finished rewrite takes the next base file's name just before the manifest lists it.
    patterns += [
        f"{PARTS_FOLDER}/{SINGLE_FILE}.{int(part['number']) + 1}.base.*"
        for part in _manifest(folder)
        if part["type"] == "b" and (folder / PARTS_FOLDER / part["name"]).exists()
    ]
    removed = 0
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        removed += path.stat().st_size
        path.unlink()
    return removed


def _manifest(folder: Path) -> list[re.Match[str]]:
    try:
        text = (folder / PARTS_FOLDER / f"{SINGLE_FILE}.manifest").read_text(errors="replace")
    except FileNotFoundError:
        return []
    return list(MANIFEST_LINE.finditer(text))
