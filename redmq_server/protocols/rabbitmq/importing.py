"""Importing: the whole file is read and compared with the topology before any of it is applied."""

import asyncio
from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from redmq_client.protocol.errors import Conflict, Invalid, TooLarge
from redmq_server.broker import Admin, Cost, Costs
from redmq_server.model.records import Record, UserRecord
from redmq_server.protocols.rabbitmq.document import MAX_FILE_BYTES, read_object
from redmq_server.protocols.rabbitmq.pacing import paced
from redmq_server.protocols.rabbitmq.parse import Definitions, Parser, Skipped
from redmq_server.protocols.rabbitmq.plan import Plan

PROBLEMS_SHOWN = 50


class Report(Struct):
    """`created` and `unchanged` count entries by section. What was `updated` is named."""

    dry_run: bool
    created: dict[str, int]
    unchanged: dict[str, int]
    updated: list[str]
    skipped: list[Skipped]
    # In a dry run: by virtual host, what new policies and options would take from the channels that exist.
    costs: dict[str, Cost] = {}


async def import_definitions(admin: Admin, data: bytes, *, vhost: str, dry_run: bool, confined: bool = False) -> Report:
    """`vhost` is where entries that name none go. With `confined`, it is where all go."""
    admin.require_administrator()
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"the file has {len(data)} bytes; the limit is {MAX_FILE_BYTES}")
    found = await Parser(vhost, confined).parse(await asyncio.to_thread(read_object, data, "the file"))
    await _hash_passwords(admin, found)
    plan = Plan(admin, await admin.topology(), found)
    async for item in paced(found.items):
        plan.consider(item)
    plan.check_room()
    if problems := found.problems + plan.conflicts:
        raise (Invalid if found.problems else Conflict)(_refusal(problems))
    costs = await _costs(admin, plan.records) if dry_run else {}
    if not dry_run:
        await admin.apply(plan.records)
    return Report(dry_run, _counts(plan.created), _counts(plan.unchanged), plan.updated, found.skipped, costs)


async def _costs(admin: Admin, records: list[Record]) -> dict[str, Cost]:
    catalogs = [admin.catalog(vhost.name) for vhost in admin.vhosts() if vhost.channels]
    costs = {catalog.vhost.name: await Costs(catalog).of_storing(records) for catalog in catalogs}
    return {name: cost for name, cost in costs.items() if cost.at_most or any(each.expires for each in cost.changed)}


async def _hash_passwords(admin: Admin, found: Definitions) -> None:
    for item in found.items:
        if isinstance(item.record, UserRecord) and (password := item.raw.get("password")):
            try:
                hashed = await admin.users.hash_password(password)
            except Invalid as error:
                found.problems.append(f"{item.label}: {error}")
            else:
                item.record = replace(item.record, password_hash=hashed, hashing="argon2")


def _counts(by_section: Counter[str]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for section, count in by_section.items():
        counts[section.removeprefix("broadcast_")] += count
    return dict(counts)


def _refusal(problems: list[str]) -> str:
    lines = [f"nothing was imported, because of {'this' if len(problems) == 1 else f'{len(problems)} problems'}:"]
    # A handler's refusal, or the name of an unknown option, can hold anything.
    lines += [problem if problem.isprintable() else repr(problem) for problem in problems[:PROBLEMS_SHOWN]]
    if len(problems) > PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - PROBLEMS_SHOWN} more")
    return "\n  ".join(lines)
