"""A plugin's failures, and text about them that is safe to show."""

import traceback
from itertools import dropwhile
from pathlib import Path
from types import FrameType

MAX_TEXT = 500
MAX_FRAMES = 40

_PACKAGE = str(Path(__file__).parent.parent)
_CALLERS = (f"{_PACKAGE}/plugins/calls.py", f"{_PACKAGE}/routing/calls.py")


class PluginFault(Exception):
    """A plugin broke a rule. The text completes "the handler x ..." or "the command x ..."."""


class Overran(PluginFault):
    """Inline code was stopped, in `frame`."""

    def __init__(self, seconds: float, frame: FrameType | None) -> None:
        frames = _from_the_plugin_on(traceback.extract_stack(frame)) if frame else []
        where = f" in {frames[0].filename}, line {frames[0].lineno}" if frames else ""
        super().__init__(f"held up the broker for over {seconds:g} s, and was stopped{where}")
        self.stack = "".join(traceback.format_list(frames[-MAX_FRAMES:]))


def timed_out(seconds: float) -> PluginFault:
    return PluginFault(f"took over {seconds:g} s")


def printable(text: str) -> str:
    """Text from a user or a plugin, cut short and safe to show on one line."""
    text = text[:MAX_TEXT]
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def error_text(error: BaseException) -> str:
    try:
        return printable(str(error))
    except BaseException:
        return "(its text cannot be shown)"


def describe(error: BaseException) -> str:
    text = error_text(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def what_happened(error: BaseException) -> str:
    """It completes "the handler x ..."."""
    return str(error) if isinstance(error, PluginFault) else f"raised {describe(error)}"


def where_raised(error: BaseException, file: str) -> str:
    """The last line of the plugin's `file` that the error passed, or else the line that raised it."""
    passed = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in passed if frame.filename == file] or _from_the_plugin_on(passed)
    return f" (in {frames[-1].filename}, line {frames[-1].lineno})" if frames else ""


def traceback_text(error: BaseException) -> str | None:
    """The plugin's part of the traceback, if it has one."""
    if isinstance(error, PluginFault):
        return error.stack if isinstance(error, Overran) else None
    frames = traceback.extract_tb(error.__traceback__)
    lines = traceback.format_list([frame for frame in frames if not frame.filename.startswith(_PACKAGE)][-MAX_FRAMES:])
    return "".join(["Traceback (most recent call last):\n", *lines, describe(error)])


def _from_the_plugin_on(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Without the frames that led to the broker's call of the plugin."""
    start = max((at for at, frame in enumerate(frames) if frame.filename in _CALLERS), default=0)
    return list(dropwhile(lambda frame: frame.filename.startswith(_PACKAGE), frames[start:]))
