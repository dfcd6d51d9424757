"""The ways in: `redmq serve`, and the `redmq` plugin of twistd and twist."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click
from twisted.application.service import Service
from twisted.logger import ILogObserver
from twisted.python import usage

from redmq_server.model.errors import StartupError
from redmq_server.service import logs
from redmq_server.service.options import read_options
from redmq_server.service.reactor import install_reactor
from redmq_server.service.server import make_service
from redmq_server.service.settings import Settings

USAGE_STATUS = 2


def run_in_foreground(argv: Sequence[str]) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit status."""
    settings = _settings(argv, "redmq serve")
    logs.log_to_stdout(settings.log_format, settings.log_level)
    try:
        make_service(settings).run()
    except StartupError as error:
        _complain(str(error))
        return 1
    return 0


class Options(usage.Options):
    """Twisted looks for this name, and for `makeService`."""

    def parseOptions(self, options: Sequence[str] | None = None) -> None:
        self["settings"] = _settings(options or (), "twistd redmq")
        # The last moment at which the reactor can be chosen: twist imports it as soon as this returns.
        with _exiting_in_one_line():
            install_reactor()


def makeService(options: Options) -> Service:
    settings: Settings = options["settings"]
    logs.log_to_twisted(settings.log_format, settings.log_level)
    observer = _log_json(options.parent) if settings.log_format == "json" else None
    with _exiting_in_one_line():
        return _Launched(make_service(settings), observer)


def _log_json(launcher: Any) -> ILogObserver | None:
    """twist has an option for its observer. twistd takes one from the application, unless it was given --logger."""
    if "fileLogObserverFactory" in launcher:
        launcher["fileLogObserverFactory"] = logs.json_observer
    elif not (launcher["syslog"] or launcher["logger"]):
        return logs.json_observer(logs.twistd_log_file(launcher["logfile"], daemon=not launcher["nodaemon"]))
    return None


class _Launched(Service):
    def __init__(self, server: Service, observer: ILogObserver | None) -> None:
        self._server = server
        self._observer = observer

    def setServiceParent(self, parent: Any) -> None:
        if self._observer:
            parent.setComponent(ILogObserver, self._observer)
        super().setServiceParent(parent)  # type: ignore[no-untyped-call]

    def startService(self) -> None:
        with _exiting_in_one_line():
            self._server.startService()

    def stopService(self) -> object:
        return self._server.stopService()


class CannotStart(SystemExit, Exception):
    """An exit with one line and no traceback. For an Exception, twistd also tells the user and removes its pid file."""

    # twistd passes on only 100 bytes, which would otherwise go on this module's name.
    __module__ = "builtins"


@contextlib.contextmanager
def _exiting_in_one_line() -> Iterator[None]:
    try:
        yield
    except StartupError as error:
        raise CannotStart(f"Error: {error}") from None


def _settings(argv: Sequence[str], program: str) -> Settings:
    try:
        return read_options(argv, program)
    except click.exceptions.Exit as finished:
        sys.exit(finished.exit_code)
    except click.UsageError as error:
        _complain(error.format_message())
        sys.exit(USAGE_STATUS)


def _complain(text: str) -> None:
    click.echo(f"Error: {text}", err=True)
