"""The progress of a long command, on standard error if that is a terminal."""

import sys
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress


class Progress:
    """It appears at the first `update`, and leaves nothing behind."""

    def __init__(self, *, wanted: bool = True) -> None:
        self._wanted = wanted and sys.stderr.isatty()
        self._display: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def update(self, text: str, done: int = 0, total: int | None = None) -> None:
        if self._display:
            self._display.update(self._display.task_ids[0], description=text, completed=done, total=total)
        elif self._wanted:
            self._display = _new_display(with_bar=total is not None)
            self._display.add_task(text, completed=done, total=total)
            self._display.start()
            # A command that is killed or suspended could not bring the cursor back.
            self._display.console.show_cursor()

    def clear(self) -> None:
        """Make way for other output, until the next `update`."""
        if self._display:
            self._display.stop()
            self._display = None


def _new_display(*, with_bar: bool) -> "rich.progress.Progress":
    from rich import console, progress

    return progress.Progress(
        progress.BarColumn() if with_bar else progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=5,
        # Rich would read what passes through it as markup.
        redirect_stdout=False,
        redirect_stderr=False,
    )
