"""Logs, as plain lines or JSON. RedMQ and its plugins use the standard `logging` module, and Twisted its own."""

import asyncio
import json
import logging
import signal
import sys
from datetime import UTC, datetime
from typing import IO, Any

from twisted.logger import FileLogObserver, LogEvent, Logger, LogLevel, formatEvent, globalLogBeginner
from twisted.python.logfile import LogFile

_TWISTED_LEVELS = {
    logging.CRITICAL: LogLevel.critical,
    logging.ERROR: LogLevel.error,
    logging.WARNING: LogLevel.warn,
    logging.INFO: LogLevel.info,
    logging.NOTSET: LogLevel.debug,
}


class PlainFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(worker_label)s%(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        record.worker_label = f"[worker {record.worker}] " if hasattr(record, "worker") else ""
        return super().format(record)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "worker": getattr(record, "worker", None),
            "exception": self.formatException(record.exc_info) if record.exc_info else record.exc_text,
        }
        return json.dumps({name: value for name, value in entry.items() if value is not None})


def log_to_stdout(log_format: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(JsonFormatter() if log_format == "json" else PlainFormatter())
    _install(handler, level)
    globalLogBeginner.beginLoggingTo([_from_twisted], redirectStandardIO=False)  # type: ignore[list-item]


def log_to_twisted(log_format: str, level: str) -> None:
    """Under twistd and twist, whose own options say where the log goes."""
    handler = _TwistedHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else logging.Formatter())
    _install(handler, level)


def json_observer(file: IO[Any] | LogFile) -> FileLogObserver:
    """In place of the launchers' own, which would put a time and a name in front of each line."""

    def format_line(event: LogEvent) -> str:
        return f"{event['redmq_line'] if 'redmq_line' in event else JsonFormatter().format(_record(event))}\n"

    return FileLogObserver(file, format_line)  # type: ignore[arg-type]


def twistd_log_file(path: str | None, *, daemon: bool) -> IO[Any] | LogFile:
    """Where twistd would log."""
    if path == "-" and daemon:
        sys.exit("Error: a daemon cannot log to standard output.")
    if path == "-" or not (path or daemon):
        return sys.stdout
    file: LogFile = LogFile.fromFullPath(path or "twistd.log")
    signal.signal(signal.SIGUSR1, lambda *_: asyncio.get_event_loop().call_soon_threadsafe(file.rotate))
    return file


def relay(line: bytes, worker: int) -> None:
    """Log a line of a worker's output: one of JsonFormatter's, or anything else that it printed."""
    try:
        entry = json.loads(line)
        level = logging.getLevelNamesMapping()[entry["level"].upper()]
        fields = {"name": entry["logger"], "msg": entry["message"], "exc_text": entry.get("exception")}
    except (ValueError, TypeError, KeyError, AttributeError):
        level, fields = logging.WARNING, {"name": "redmq.worker", "msg": line.decode(errors="replace").rstrip()}
    record = logging.makeLogRecord({**fields, "levelno": level, "levelname": logging.getLevelName(level)})
    record.worker = worker
    logging.root.handle(record)


def _install(handler: logging.Handler, level: str) -> None:
    logging.basicConfig(handlers=[handler], level=level, force=True)
    logging.captureWarnings(True)
    # At debug level the Redis client may quote commands, and they hold messages and password hashes.
    logging.getLogger("redis").setLevel(max(logging.INFO, logging.root.level))


def _record(event: LogEvent) -> logging.LogRecord:
    failure = event.get("log_failure")
    level = next(
        number for number, theirs in _TWISTED_LEVELS.items() if theirs is event.get("log_level", LogLevel.info)
    )
    exception = failure and (failure.type, failure.value, failure.getTracebackObject())
    return logging.LogRecord("twisted", level or logging.DEBUG, "", 0, formatEvent(event), None, exception)


def _from_twisted(event: LogEvent) -> None:
    record = _record(event)
    # Twisted's notes of ports and factories are of no use to an operator.
    level = record.levelno if record.levelno > logging.INFO else logging.DEBUG
    logging.getLogger("twisted").log(level, "%s", record.msg, exc_info=record.exc_info)


class _TwistedHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = next(theirs for number, theirs in _TWISTED_LEVELS.items() if record.levelno >= number)
        Logger(record.name).emit(level, "{redmq_line}", redmq_line=self.format(record))
