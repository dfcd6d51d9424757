"""Prometheus metrics for the whole group: RedMQ's own, and those of RabbitMQ's that mean the same here."""

from contextlib import suppress

from redmq_client.protocol.errors import Unavailable
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.metrics import own, rabbitmq
from redmq_server.protocols.http.metrics.families import Family, exposition
from redmq_server.protocols.http.readiness import REDIS_AWAY, cause

PER_OBJECT, DETAILED = ("metrics", "per-object"), ("metrics", "detailed")
METRICS_PATHS = (("metrics",), PER_OBJECT, DETAILED)


async def metrics(call: ApiRequest) -> Response:
    """With Redis away it still answers, without the figures that only Redis has."""
    if call.request.path == DETAILED:
        return await exposition([*rabbitmq.identity(call), *await rabbitmq.detailed(call)])
    reports, per_object = await call.admin.reports(), call.request.path == PER_OBJECT
    ours = list(own.of_brokers(reports))
    theirs = [*rabbitmq.identity(call), *rabbitmq.of_brokers(call, reports, per_object=per_object)]
    answers = False
    with suppress(Unavailable):
        if cause(call.broker) != REDIS_AWAY:
            surveyed = [(catalog, await call.survey.channels(catalog)) for catalog in call.catalogs()]
            ours += await own.of_channels(call, surveyed, reports)
            theirs += await rabbitmq.of_queues(call, surveyed, per_object=per_object)
            answers = True
    ours += [
        Family("gauge", "ready", "Whether this broker passes /readyz.", [({}, answers and not call.broker.not_ready)]),
        Family("gauge", "redis_up", "Whether Redis answers this broker.", [({}, answers)]),
    ]
    return await exposition([*(family.under("redmq") for family in ours), *theirs])
