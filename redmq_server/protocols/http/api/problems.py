"""Whatever is wrong now, of what the user may see."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from redmq_server.broker import Catalog
from redmq_server.model.options import FAILED
from redmq_server.model.reports import NodeReport
from redmq_server.protocols.http.api.handlers import handler_rows
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.http.survey import in_flight_ages
from redmq_server.protocols.rabbitmq.entries import convert

route = Routes()

MOST_OF_A_KIND = 20
# A handler counts as failing for this long after it raised.
FAILING_SECONDS = 300


class Problem(Struct, omit_defaults=True):
    kind: str
    text: str
    name: str
    vhost: str | None = None


class Asked(Struct):
    stuck_after: Annotated[float, Meta(ge=0)] = 600


def _alarms(call: ApiRequest, reports: list[NodeReport]) -> Iterator[Problem]:
    for name, cause in {name: cause for report in reports for name, cause in report.alarms.items()}.items():
        yield Problem("alarm", cause if call.admin.sees_all else f"The alarm {name!r} is on: {cause}", name)


def _handlers(reports: list[NodeReport]) -> Iterator[Problem]:
    for row in handler_rows(reports):
        name = row["name"]
        if time.time() - (row["last_error_time"] or 0) < FAILING_SECONDS:
            yield Problem("handler", f"Sends are failing: {row['last_error']}", name)
        elif row["differs"]:
            yield Problem("handler", f"The brokers do not all run the same version of the handler {name!r}", name)


def _exchanges(call: ApiRequest, catalogs: list[Catalog]) -> Iterator[Problem]:
    for catalog in catalogs:
        for record in catalog.vhost.exchanges.values():
            if record.handler not in call.broker.plugins.routes and catalog.sees(record.name):
                text = f"The exchange {record.name!r} refuses sends, since its handler {record.handler!r} is not loaded"
                yield Problem("exchange", text, record.name, catalog.vhost.name)


def _stuck(reports: list[NodeReport], seconds: float) -> Iterator[Problem]:
    ages = [(age, vhost, name) for vhost, own in in_flight_ages(reports).items() for name, age in own.items()]
    for age, vhost, name in sorted(ages, reverse=True):
        if age > seconds:
            yield Problem("stuck", f"A reader has held a message of {name!r} for {age:,.0f} s", name, vhost)


async def _failed_sends(catalogs: list[Catalog]) -> list[Problem]:
    found = []
    for catalog in catalogs:
        if (record := catalog.vhost.channels.get(FAILED)) and catalog.sees(FAILED):
            [status] = await catalog.status([record])
            if count := status.stats.ready:
                waiting = "1 failed send waits" if count == 1 else f"{count:,} failed sends wait"
                found.append(Problem("failed", f"{waiting} in {FAILED!r}", FAILED, record.vhost))
    return found


async def _schedules(call: ApiRequest, catalogs: list[Catalog]) -> list[Problem]:
    return [
        Problem("schedule", f"The last tick of the schedule {info.name!r} failed: {info.error}", info.name, info.vhost)
        for catalog in catalogs
        if catalog.vhost.schedules
        for info in (await call.broker.schedules(call.user.name, catalog.vhost).find()).values()
        if info.error
    ]


@route("GET", "problems")
async def list_problems(call: ApiRequest) -> list[Problem]:
    asked, reports, catalogs = convert(call.query, Asked), await call.admin.reports(), call.catalogs()
    failed, schedules = await _failed_sends(catalogs), await _schedules(call, catalogs)
    kinds: list[Iterable[Problem]] = [_alarms(call, reports), _handlers(reports), _exchanges(call, catalogs)]
    kinds += [_stuck(reports, asked.stuck_after), failed, schedules]
    return [problem for problems in kinds for problem in islice(problems, MOST_OF_A_KIND)]
