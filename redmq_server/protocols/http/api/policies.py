"""Policies and operator policies, whose paths differ only in their first segment."""

from functools import partial

from redmq_client.protocol.errors import NotFound
from redmq_server.protocols.http.api_request import ApiRequest, stored
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import OperatorPolicyEntry, PolicyEntry
from redmq_server.protocols.rabbitmq.exporting import policy_fields

route = Routes()

ONE = ("policies/{vhost}/{name}", "operator-policies/{vhost}/{name}")


def _is_operator(call: ApiRequest) -> bool:
    return call.request.path[1] == "operator-policies"


def _rows(call: ApiRequest, vhost: str | None) -> list[Row]:
    operator = _is_operator(call)
    return [policy_fields(policy) for each in call.catalogs(vhost) for policy in each.policies(operator=operator)]


@route("GET", "policies", "policies/{vhost}", "operator-policies", "operator-policies/{vhost}")
async def list_policies(call: ApiRequest, vhost: str | None = None) -> Response:
    return await list_rows(call.query, _rows(call, vhost), "name")


@route("GET", *ONE)
async def get_policy(call: ApiRequest, vhost: str, name: str) -> Row:
    for row in _rows(call, vhost):
        if row["name"] == name:
            return row
    raise NotFound(f"no policy {name!r} in virtual host {vhost!r}")


@route("PUT", *ONE)
async def put_policy(call: ApiRequest, vhost: str, name: str) -> Response:
    operator = _is_operator(call)
    call.admin.policies.require_right(vhost, operator=operator)
    record = (await call.body(OperatorPolicyEntry if operator else PolicyEntry, name=name)).record(vhost)
    refuse = partial(call.refuse_if_taken, True, f"the policy {name!r}")
    return stored(await call.admin.policies.put(record, on_existing=refuse))


@route("DELETE", *ONE)
async def delete_policy(call: ApiRequest, vhost: str, name: str) -> None:
    await call.admin.policies.delete(vhost, name, operator=_is_operator(call))
