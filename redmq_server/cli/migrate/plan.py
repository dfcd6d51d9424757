"""What there is to move: the definitions, and a task for each queue."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import msgspec

from redmq_client import Client, RedMQError
from redmq_server.cli.migrate.connection import NOT_FOUND, Connection, Refused
from redmq_server.cli.migrate.journal import PREFIX
from redmq_server.cli.migrate.migration import LOCK, Task, Vhost
from redmq_server.cli.migrate.source import Listed, Management, Source, SourceError
from redmq_server.cli.terminal import remark

EXCLUSIVE = "it is exclusive to another connection"
NO_CHANNEL = "RedMQ has no channel of that name"


class Plan:
    """`admin` has entered no virtual host, and `enter` gives a client for one. `stack` closes what is opened here."""

    def __init__(
        self,
        source: Source,
        management: Management,
        pattern: re.Pattern[str] | None,
        admin: Client,
        enter: Callable[[str], Client],
        stack: contextlib.ExitStack,
    ) -> None:
        self._source = source
        self._management = management
        self._pattern = pattern
        self._admin = admin
        self._enter = enter
        self._stack = stack
        self._cluster_name = management.cluster_name()
        self._controls: dict[str, Connection] = {}
        self._failures: dict[str, SourceError] = {}
        self._vhosts: dict[str, Vhost] = {}
        self.tasks: dict[tuple[str, str], Task] = {}

    def copy_definitions(self, *, dry_run: bool) -> dict[str, Any]:
        definitions = self._management.definitions()
        # A run that was killed has left its markers.
        definitions["exchanges"] = [each for each in definitions["exchanges"] if not each["name"].startswith(PREFIX)]
        if (vhost := self._source.vhost) is not None:
            if vhost not in [each["name"] for each in definitions["vhosts"]]:
                raise SourceError(f"RabbitMQ has no virtual host {vhost!r}")
            for section, entries in definitions.items():
                if isinstance(entries, list):
                    field = "name" if section == "vhosts" else "vhost"
                    definitions[section] = [each for each in entries if each.get(field, vhost) == vhost]
        return self._admin.import_definitions(msgspec.json.encode(definitions), dry_run)

    def copy_new_queues(self, tasks: list[Task]) -> None:
        """With their bindings and those bindings' exchanges. The rest may have been changed in RedMQ since."""
        definitions = self._management.definitions()
        for task in tasks:
            queue = task.queue
            own = {
                section: [each for each in definitions[section] if each["vhost"] == queue.vhost]
                for section in ("queues", "bindings", "exchanges")
            }
            bindings = [
                b for b in own["bindings"] if (b["destination_type"], b["destination"]) == ("queue", queue.name)
            ]
            part = {
                "vhosts": [each for each in definitions["vhosts"] if each["name"] == queue.vhost],
                "queues": [each for each in own["queues"] if each["name"] == queue.name],
                "exchanges": [each for each in own["exchanges"] if each["name"] in {b["source"] for b in bindings}],
                "bindings": bindings,
            }
            try:
                self._admin.import_definitions(msgspec.json.encode(part))
            except RedMQError as error:
                task.problem = " ".join(str(error).split())

    def find_queues(self) -> list[Task]:
        """Tasks for the queues that have none yet."""
        listed = {(queue.vhost, queue.name): queue for queue in self._management.queues()}
        for key in [key for key, task in self.tasks.items() if task.queue.exclusive and key not in listed]:
            del self.tasks[key]
        tasks = []
        for key, queue in sorted(listed.items()):
            if key not in self.tasks and self._is_wanted(queue):
                task = self.tasks[key] = Task(queue, problem=EXCLUSIVE if queue.exclusive else None)
                task.found = self.count(task)
                task.waiting = 0 if task.problem else task.found or 0
                tasks.append(task)
        return tasks

    def count(self, task: Task) -> int | None:
        """How many messages wait in the queue, as far as that can be known."""
        if task.queue.exclusive:
            return task.queue.messages
        try:
            return self._control(task.queue.vhost).depth(task.queue.name).ready
        except SourceError as error:
            if isinstance(error, Refused) and error.code == NOT_FOUND:
                return 0
            task.problem = task.problem or str(error)
            return task.queue.messages

    def place(self, tasks: list[Task]) -> list[tuple[Task, Vhost]]:
        """Those that can be moved. The others are given the reason."""
        placed = [(task, self._vhost(task.queue.vhost)) for task in tasks if not task.problem]
        channels = self.count_channels()
        for task, _ in placed:
            if (task.queue.vhost, task.queue.name) not in channels:
                task.problem = NO_CHANNEL
        return [(task, vhost) for task, vhost in placed if not task.problem]

    def count_channels(self) -> dict[tuple[str, str], int]:
        return {
            (name, channel["name"]): channel["ready"] + channel["in_flight"] + channel["delayed"]
            for name, vhost in self._vhosts.items()
            for channel in vhost.client.channels()
        }

    def keep_alive(self) -> None:
        for control in self._controls.values():
            control.keep_alive()

    def finish(self) -> None:
        for vhost in self._vhosts.values():
            vhost.finish()

    def _is_wanted(self, queue: Listed) -> bool:
        matches = not self._pattern or self._pattern.search(queue.name)
        return bool(matches) and queue.name != LOCK and self._source.vhost in (None, queue.vhost)

    def _control(self, vhost: str) -> Connection:
        """A failure is remembered, since RabbitMQ takes seconds to refuse a login and there may be many queues."""
        if vhost not in self._controls and vhost not in self._failures:
            try:
                self._controls[vhost] = self._connect(vhost)
            except SourceError as error:
                self._failures[vhost] = error
        if vhost in self._failures:
            raise SourceError(str(self._failures[vhost]))
        return self._controls[vhost]

    def _connect(self, vhost: str) -> Connection:
        control = self._stack.enter_context(contextlib.closing(Connection(self._source, vhost)))
        if control.server.get("product") == "RedMQ":
            raise SourceError("the AMQP URL leads to a RedMQ, not to the RabbitMQ")
        if control.server.get("cluster_name", self._cluster_name) != self._cluster_name:
            raise SourceError("the AMQP URL and --management lead to different brokers")
        return control

    def _vhost(self, name: str) -> Vhost:
        if name not in self._vhosts:
            self._grant(name)
            client = self._stack.enter_context(self._enter(name))
            self._vhosts[name] = Vhost(name, self._source, self._control(name), client, self._cluster_name)
        return self._vhosts[name]

    def _grant(self, vhost: str) -> None:
        """As whoever adds a virtual host is given all of it."""
        user = self._admin.user
        [grants] = [each["grants"] for each in self._admin.users() if each["name"] == user]
        if vhost not in [grant["vhost"] for grant in grants]:
            self._admin.grant(user, vhost, configure=".*", write=".*", read=".*")
            remark(f"Granted {user!r} all of the virtual host {vhost!r}, to store its messages.")
