"""The command, its progress and its report."""

import contextlib
import re
import signal
import sys
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult

import click

from redmq_client import Conflict, Invalid, RedMQError
from redmq_client.protocol.wording import counted
from redmq_server.cli.definitions import show_report
from redmq_server.cli.migrate.source import Listed, Management, Source, SourceError, read_management_url, read_source
from redmq_server.cli.options import administer, connect, json_option, parse_regex, url_option
from redmq_server.cli.progress import Progress
from redmq_server.cli.terminal import escape, remark, show_json, show_table

if TYPE_CHECKING:
    from redmq_server.cli.migrate.migration import Task
    from redmq_server.cli.migrate.plan import Plan

IDLE_SECONDS = 0.1
NEW_QUEUES_SECONDS = 5.0
# With no terminal to draw on, how often a line of progress is written.
LOG_SECONDS = 10.0
COLUMNS = ("vhost", "queue", "found", "moved", "in_rabbitmq", "in_redmq", "problem")


@click.command("migrate")
@click.argument("source", envvar="REDMQ_MIGRATE_SOURCE", type=read_source)
@click.option("--management", required=True, type=read_management_url, metavar="URL", help="RabbitMQ's HTTP API.")
@click.option("--follow", is_flag=True, help="Keep moving what arrives, until Ctrl-C or SIGTERM.")
@click.option("--dry-run", is_flag=True, help="Say what would be copied and moved, but change nothing.")
@click.option("--queue", "pattern", type=parse_regex, metavar="REGEX", help="Move only the queues that it matches.")
@click.option("--definitions/--no-definitions", default=True, help="Copy the definitions first, as by default.")
@json_option
@url_option
def migrate_command(
    source: Source,
    management: SplitResult,
    follow: bool,
    dry_run: bool,
    pattern: re.Pattern[str] | None,
    definitions: bool,
    as_json: bool,
    url: str | None,
) -> None:
    """Copy a RabbitMQ's definitions, and move its messages.

    SOURCE is amqp://user:password@host:port, or is in $REDMQ_MIGRATE_SOURCE. With /VHOST, only that virtual host is
    moved. A message leaves RabbitMQ only once RedMQ has stored it, so the command can be killed and run again.
    """
    try:
        from redmq_server.cli.migrate.plan import Plan
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}: install RedMQ with its extra `migrate`, or `pip install amqp`") from None

    with contextlib.ExitStack() as stack:
        admin = stack.enter_context(administer(url))
        try:
            plan = Plan(source, Management(management, source), pattern, admin, lambda v: connect(url, vhost=v), stack)
            tasks = plan.find_queues()
            _require_a_way_in(tasks)
            report = plan.copy_definitions(dry_run=dry_run) if definitions else None
            if report and not as_json:
                show_report(report)
            signals = [] if dry_run else _move(plan, tasks, follow=follow, definitions=definitions)
        except (Invalid, Conflict) as error:
            raise click.ClickException("\n".join(map(escape, str(error).split("\n")))) from None
        except SourceError as error:
            raise click.ClickException(escape(str(error))) from None
        rows = _rows(plan)
    if as_json:
        show_json({"definitions": report, "queues": rows})
    else:
        show_table(COLUMNS, [[*row.values()] for row in rows])
    _conclude(rows, dry_run=dry_run)
    if signals and not follow:
        sys.exit(128 + signals[0])


def _require_a_way_in(tasks: "list[Task]") -> None:
    """A wrong address or password fails every queue alike, and should stop the command before it changes anything."""
    problems = {task.problem for task in tasks if not task.queue.exclusive}
    if len(problems) == 1 and (problem := problems.pop()):
        raise SourceError(problem)


def _move(plan: "Plan", tasks: "list[Task]", *, follow: bool, definitions: bool) -> list[int]:
    """Returns the signals that stopped it."""
    from redmq_server.cli.migrate.migration import Migration

    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)

    def on_turn(task: "Task") -> None:
        plan.keep_alive()
        report.show(task)

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    with (
        _Report(plan, follow=follow) as report,
        contextlib.closing(Migration(follow=follow, stopping=lambda: bool(signals), on_turn=on_turn)) as migration,
    ):
        try:
            migration.add(plan.place(tasks))
            looked = time.monotonic()
            while not migration.finished:
                if not migration.round():
                    plan.keep_alive()
                    time.sleep(IDLE_SECONDS)
                if follow and time.monotonic() > looked + NEW_QUEUES_SECONDS:
                    if tasks := plan.find_queues():
                        if definitions:
                            plan.copy_new_queues([task for task in tasks if not task.problem])
                        migration.add(plan.place(tasks))
                    looked = time.monotonic()
        except (SourceError, RedMQError) as error:
            moved = f" Moved {counted(report.moved, 'message')}; run it again for the rest." if report.moved else ""
            raise SourceError(f"{error}.{moved}") from None
    with contextlib.suppress(RedMQError):
        plan.finish()
    return signals


class _Report(Progress):
    def __init__(self, plan: "Plan", *, follow: bool) -> None:
        super().__init__()
        self._tasks = plan.tasks
        self._follow = follow
        self._next_time = time.monotonic()
        self._told: dict[Listed, str | None] = {}
        self._logged = -1

    @property
    def moved(self) -> int:
        return sum(task.moved for task in self._tasks.values())

    def show(self, task: "Task") -> None:
        # With --follow the table may be hours away.
        if self._follow and task.note != self._told.get(task.queue):
            self._told[task.queue] = task.note
            self.clear()
            remark(f"Queue {task.queue.name!r} in {task.queue.vhost!r}: {task.note or 'it moves again'}.")
        if time.monotonic() < self._next_time:
            return
        self._next_time = time.monotonic() + (IDLE_SECONDS if sys.stderr.isatty() else LOG_SECONDS)
        moved = self.moved
        total = max(moved, sum(each.found or 0 for each in self._tasks.values()))
        waiting = sum(each.waiting for each in self._tasks.values())
        text = f"Moved {moved:,}; {waiting:,} wait in RabbitMQ"
        self.update(text, moved, total)
        if not sys.stderr.isatty() and moved != self._logged:
            self._logged = moved
            remark(f"{text}.")


def _rows(plan: "Plan") -> list[dict[str, Any]]:
    channels = plan.count_channels()
    return [
        dict(zip(COLUMNS, (*key, task.found, task.moved, plan.count(task), channels.get(key), task.note), strict=True))
        for key, task in plan.tasks.items()
    ]


def _conclude(rows: list[dict[str, Any]], *, dry_run: bool) -> None:
    if dry_run:
        remark(f"Would move {counted(sum(row['found'] or 0 for row in rows if not row['problem']), 'message')}.")
        return
    summary = f"Moved {counted(sum(row['moved'] for row in rows), 'message')}."
    if stuck := sum(bool(row["problem"]) and row["in_rabbitmq"] != 0 for row in rows):
        raise click.ClickException(
            f"{summary} What could not be moved is still in RabbitMQ, in {counted(stuck, 'queue')}."
        )
    remark(summary)
