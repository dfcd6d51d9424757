"""What tools ask when they take stock of a broker: its feature flags, parameters and plugins."""

from redmq_client.protocol.errors import Invalid, NotFound
from redmq_server.protocols.http.api.nodes import CLUSTER_NAME
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.listing import Row
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.exporting import limit_values

route = Routes()

# Those of RabbitMQ's flags that name something which a client can use here.
FEATURE_FLAGS = {
    "drop_unroutable_metric": "Unroutable messages are counted",
    "implicit_default_bindings": "Every queue is bound to the nameless exchange",
    "quorum_queue": "Queues of the type quorum",
    "stream_queue": "Queues of the type stream",
    "user_limits": "Limits on a user's connections and channels",
    "virtual_host_metadata": "A virtual host's description, tags and default queue type",
}


@route("GET", "feature-flags")
async def list_feature_flags(call: ApiRequest) -> list[Row]:
    shared = {"doc_url": "", "state": "enabled", "stability": "required", "provided_by": "redmq"}
    return [{"name": name, "desc": about, **shared} for name, about in FEATURE_FLAGS.items()]


@route("PUT", "feature-flags/{name}/enable")
async def enable_feature_flag(call: ApiRequest, name: str) -> None:
    call.admin.require_administrator()
    if name not in FEATURE_FLAGS:
        raise Invalid(f"RedMQ has no feature flag {name!r}")


@route("GET", "parameters", "parameters/{component}", "parameters/{component}/{vhost}")
async def list_parameters(call: ApiRequest, component: str = "vhost-limits", vhost: str | None = None) -> list[Row]:
    """Of RabbitMQ's components, only the limits of virtual hosts have any."""
    vhosts = [catalog.vhost for catalog in call.catalogs(vhost) if component == "vhost-limits"]
    return [
        {"vhost": each.name, "component": component, "name": "limits", "value": limit_values(each.limits)}
        for each in vhosts
        if each.limits
    ]


@route("GET", "parameters/{component}/{vhost}/{name}")
async def get_parameter(call: ApiRequest, component: str, vhost: str, name: str) -> Row:
    if name == "limits" and (rows := await list_parameters(call, component, vhost)):
        return rows[0]
    raise NotFound(f"no parameter {name!r} of {component!r} in virtual host {vhost!r}")


@route("PUT", "parameters/{component}/{vhost}/{name}", "global-parameters/{name}")
async def refuse_parameter(call: ApiRequest, **path: str) -> None:
    raise Invalid("RedMQ has no shovels, federation or other parameters to set; limits are set under vhost-limits")


@route("GET", "global-parameters")
async def list_global_parameters(call: ApiRequest) -> list[Row]:
    return [await get_cluster_name(call)]


@route("GET", "global-parameters/cluster_name")
async def get_cluster_name(call: ApiRequest) -> Row:
    return {"name": "cluster_name", "value": CLUSTER_NAME}


@route("GET", "extensions", "deprecated-features", "deprecated-features/used")
@route("GET", "shovels", "shovels/{vhost}", "federation-links", "federation-links/{vhost}")
async def list_what_redmq_lacks(call: ApiRequest, vhost: str | None = None) -> list[Row]:
    return []
