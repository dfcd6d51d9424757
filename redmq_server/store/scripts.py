"""The Lua scripts, each joined from the files that it needs."""

from importlib.resources import files

from redmq_server.store.redis import Script


def _script(*parts: str) -> Script:
    folder = files(__package__) / "lua"
    return Script("\n".join((folder / f"{part}.lua").read_text("utf-8") for part in parts))


_CHANNEL = ("element", "channel", "ready")

COMMIT = _script(*_CHANNEL, "marks", "bury", "timers", "settle", "deal", "store", "clear", "commit")
INSPECT = _script(*_CHANNEL, "inspect")
PEEK = _script(*_CHANNEL, "peek")
READ_OUTBOX = _script(*_CHANNEL, "read_outbox")
AMEND = _script("amend")
READ_LOG = _script("read_log")
READ_RECORDS = _script("read_records")
RENEW = _script("renew")
NOTIFY = _script("notify")
