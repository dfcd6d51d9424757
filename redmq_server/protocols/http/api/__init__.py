"""The HTTP API. It has the paths and shapes of RabbitMQ's management API wherever that has one."""

from redmq_server.protocols.http.api import (
    access,
    bindings,
    connections,
    definitions,
    exchanges,
    group,
    limits,
    messages,
    policies,
    queues,
)
from redmq_server.protocols.http.routes import Routes

ROUTES = Routes(
    *(
        part.route
        for part in (access, bindings, connections, definitions, exchanges, group, limits, messages, policies, queues)
    )
)
