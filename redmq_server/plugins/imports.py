"""The files that a plugin's import statements name, found without running them.

An import inside a function has not run when the plugin is loaded, and one in a file that failed to load never will.
"""

import ast
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

# The folders in which a top-level module of this name counts as a plugin's.
Roots = Callable[[str], Iterable[Path]]


def imported_files(file: Path, roots: Roots) -> list[Path]:
    """Those that it imports itself, in an order that does not depend on where the plugins are."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return []
    found: list[Path] = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = (getattr(node, "module", None) or "").split(".")
            level = getattr(node, "level", 0)
            for alias in node.names:
                parts = [part for part in (*package, *alias.name.split(".")) if part]
                for root in file.parents[level - 1 : level] if level else sorted(roots(parts[0])):
                    # A relative import may take its name from the package itself.
                    found += filter(os.path.isfile, [*([root / "__init__.py"] if level else []), *_along(root, parts)])
    return found


def with_imports(files: Iterable[Path], imported: Callable[[Path], Iterable[Path]]) -> list[Path]:
    """The files, and then all that they import, directly or not."""
    seen = set(reached := list(files))
    for file in reached:
        for other in imported(file):
            if other not in seen:
                seen.add(other)
                reached.append(other)
    return reached


def _along(folder: Path, parts: list[str]) -> Iterator[Path]:
    """Importing a module runs each package on the way to it."""
    for part in parts:
        yield folder / f"{part}.py"
        yield (folder := folder / part) / "__init__.py"
