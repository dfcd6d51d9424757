"""`redmq backup`, `redmq restore` and `redmq abandon-segment`. They go to Redis itself, not to a broker."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Self

import click

from redmq_client.protocol.wording import counted
from redmq_server.cli.options import yes_option
from redmq_server.cli.progress import Progress
from redmq_server.cli.terminal import confirm, remark, show
from redmq_server.clock import Clock

# Where no bar can be shown, a line says how far it is this often.
LINE_SECONDS = 5.0

data_dir_option = click.option("--data-dir", type=click.Path(path_type=Path), help="As for `serve`.")
redis_option = click.option("--redis", metavar="URL", help="Your own Redis, as for `serve`. [default: $REDMQ_REDIS]")


@click.command("backup")
@click.argument("file", type=click.Path(path_type=Path))
@data_dir_option
@redis_option
@click.option(
    "--archive", metavar="URL", envvar="REDMQ_ARCHIVE", help="The archive. [default: where the brokers have it]"
)
def backup_command(file: Path, data_dir: Path | None, redis: str | None, archive: str | None) -> None:
    """Copy a serving broker's Redis and archive to FILE.

    The copy is of one moment, and the broker goes on serving meanwhile.
    """
    from redmq_server.service.backup import back_up
    from redmq_server.service.data_folder import DataFolder, find_data_dir

    url, private = _redis(data_dir, redis)
    if private and not archive and (own := DataFolder(find_data_dir(data_dir)).archive).exists():
        archive = str(own)
    with _Stages() as stages:
        contents = asyncio.run(back_up(file, url, archive, stages.report, Clock()))
    size = f"{file.stat().st_size / 2**20:,.1f} MiB"
    show(f"Backed up Redis and {counted(contents.segments, 'segment')} to {file} ({size}).")
    _fail_for(contents.faults)


@click.command("restore")
@click.argument("file", type=click.Path(path_type=Path))
@data_dir_option
def restore_command(file: Path, data_dir: Path | None) -> None:
    """Make a new data folder from a backup."""
    from redmq_server.service.backup_file import restore
    from redmq_server.service.data_folder import DataFolder, find_data_dir

    folder = DataFolder(find_data_dir(data_dir))
    with _Stages() as stages:
        contents = restore(file, folder, stages.report)
    show(f"Restored Redis and {counted(contents.segments, 'segment')}. Next: redmq serve --data-dir {folder.path}")
    _fail_for(contents.faults)


@click.command("abandon-segment")
@click.argument("segment")
@data_dir_option
@redis_option
@yes_option
def abandon_segment_command(segment: str, data_dir: Path | None, redis: str | None, yes: bool) -> None:
    """Give up a missing or damaged segment of the archive.

    Its messages are lost, and readers go on with those behind it. A broker must be serving.
    """
    from redmq_server.service.backup import give_up

    url, _ = _redis(data_dir, redis)
    confirm(f"Lose the messages of segment {segment!r} for good?", yes)
    show(f"Gave up {segment}: {asyncio.run(give_up(url, segment, Clock()))}.")


def _redis(data_dir: Path | None, redis: str | None) -> tuple[str, bool]:
    """Its URL, and whether it is a private one."""
    from redmq_server.service.data_folder import private_redis_url

    if data_dir and redis:
        raise click.UsageError("Give --data-dir or --redis, not both.")
    if not data_dir and (url := redis or os.environ.get("REDMQ_REDIS")):
        return url, False
    return private_redis_url(data_dir), True


def _fail_for(faults: list[str]) -> None:
    for fault in faults:
        remark(f"When the backup was taken, {fault}.")
    if faults:
        raise click.ClickException(f"The backup lacks {counted(len(faults), 'segment')}. It has everything else.")


class _Stages(Progress):
    def __enter__(self) -> Self:
        self._clock = Clock()
        self._said_at, self._has_bar = self._clock.monotonic(), False
        return self

    def report(self, text: str, done: int, total: int | None) -> None:
        if self._has_bar != (total is not None):
            self._has_bar = total is not None
            self.clear()
        self.update(text, done, total)
        if not sys.stderr.isatty() and self._clock.monotonic() > self._said_at + LINE_SECONDS:
            self._said_at = self._clock.monotonic()
            remark(f"{text} ({done / total:.0%})" if total else text)
