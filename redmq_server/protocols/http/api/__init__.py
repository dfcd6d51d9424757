"""The HTTP API. It has the paths and shapes of RabbitMQ's management API wherever that has one."""

from redmq_server.protocols.http.api import (
    bindings,
    connections,
    definitions,
    exchanges,
    features,
    grants,
    handlers,
    health,
    jobs,
    limits,
    messages,
    nodes,
    overview,
    policies,
    previews,
    queues,
    schedules,
    streams,
    users,
    vhosts,
)
from redmq_server.protocols.http.routes import Routes

ROUTES = Routes(
    bindings.route,
    connections.route,
    definitions.route,
    exchanges.route,
    features.route,
    grants.route,
    handlers.route,
    health.route,
    jobs.route,
    limits.route,
    messages.route,
    nodes.route,
    overview.route,
    policies.route,
    queues.route,
    schedules.route,
    streams.route,
    users.route,
    vhosts.route,
)
PREVIEWS = Routes(previews.route)
