"""A plugin's failures, and text about them that is safe to show."""

MAX_TEXT = 500


class PluginFault(Exception):
    """A plugin broke a rule. The text completes "the handler x ..." or "the command x ..."."""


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
