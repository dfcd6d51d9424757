"""What a version of the plugins must get through before it serves. Each step refuses with a `StartupError`."""

import asyncio
from collections.abc import Callable, Iterable

from redmq_server.model.errors import StartupError
from redmq_server.plugins.loading import failed_in
from redmq_server.routing.instances import Instances
from redmq_server.routing.table import RoutingTable
from redmq_server.routing.version import Version

MAX_NAMED = 10

# A virtual host's new instances, and those that they are to replace.
Succession = tuple[Instances, Instances | None]


def make_instances(code: Instances, like: Instances | None) -> None:
    """Make every instance, or only those that are in use in `like`, and give them the bindings to take in."""
    for handler in code.version.new_handlers.values():
        try:
            if like is None or (handler.name, False) in like.made:
                code.of(handler)
            for watching in (False, True):
                code.replay(handler, watching)
        except BaseException as error:
            raise failed_in(handler.cls, "__init__", error) from error
    for cls in code.version.users_commands.values() if like is None else ():
        try:
            code.command(cls)
        except BaseException as error:
            raise failed_in(cls, "__init__", error) from error


async def make_ready(successions: Callable[[], list[Succession]]) -> None:
    """Start the instances, and replay their bindings. More may be made meanwhile, as bindings come."""
    while waiting := [instance for code, _ in successions() for instance in code if not instance.ready]:
        await asyncio.gather(*(instance.prepare() for instance in waiting))
        for instance in waiting:
            if instance.failure:
                raise failed_in(instance.cls, "start", instance.failure)
    for code, old in successions():
        for (name, _), error in code.unmade.items():
            raise failed_in(code.handlers[name].cls, "__init__", error)
        for place, made in code.made.items():
            before = old.made[place].broken if old and place in old.made else {}
            for exchange, broken in made.broken.items():
                # One that fails the old version too should not keep out a mend for something else.
                for binding in broken.keys() - before.get(exchange, {}).keys():
                    hook = f"binding_added, given the key {binding.key!r} of {exchange!r},"
                    raise failed_in(made.cls, hook, broken[binding])


def require_unused(tables: Iterable[RoutingTable], new: Version) -> None:
    """Refuse a version that lacks a handler which exchanges use."""
    users: dict[str, list[str]] = {}
    for table in tables:
        for name in table.code.handlers.keys() - new.handlers.keys():
            users.setdefault(name, []).extend(f"{each!r} in {table.vhost!r}" for each in table.users_of(name))
    for name, exchanges in sorted(users.items()):
        if exchanges:
            more = f", and {len(exchanges) - MAX_NAMED} more" if len(exchanges) > MAX_NAMED else ""
            raise StartupError(
                f"the handler {name!r} cannot be removed, since these exchanges use it: "
                f"{', '.join(exchanges[:MAX_NAMED])}{more}. Delete them, or their bindings, first"
            )
