"""Policies and operator policies, whose paths differ only in their first segment."""

from redmq_client.protocol.errors import NotFound
from redmq_server.model.records import PolicyRecord
from redmq_server.protocols.http.api_request import ApiRequest, etag, stored
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import OperatorPolicyEntry, PolicyEntry
from redmq_server.protocols.rabbitmq.exporting import policy_fields

route = Routes()

ONE = ("policies/{vhost}/{name}", "operator-policies/{vhost}/{name}")


def is_operator(call: ApiRequest) -> bool:
    return call.request.path[1] == "operator-policies"


def _rows(call: ApiRequest, vhost: str | None) -> list[Row]:
    operator = is_operator(call)
    policies = (policy for each in call.catalogs(vhost) for policy in each.policies(operator=operator))
    return [policy_fields(policy) | {"etag": etag(policy)} for policy in policies]


@route("GET", "policies", "policies/{vhost}", "operator-policies", "operator-policies/{vhost}")
async def list_policies(call: ApiRequest, vhost: str | None = None) -> Response:
    return await list_rows(call.query, _rows(call, vhost), "name")


@route("GET", *ONE)
async def get_policy(call: ApiRequest, vhost: str, name: str) -> Row:
    for row in _rows(call, vhost):
        if row["name"] == name:
            return row
    raise NotFound(f"no policy {name!r} in virtual host {vhost!r}")


async def read_policy(call: ApiRequest, vhost: str, name: str) -> PolicyRecord:
    operator = is_operator(call)
    call.admin.policies.require_right(vhost, operator=operator)
    return (await call.body(OperatorPolicyEntry if operator else PolicyEntry, name=name)).record(vhost)


@route("PUT", *ONE, conditional=True)
async def put_policy(call: ApiRequest, vhost: str, name: str) -> Response:
    record = await read_policy(call, vhost, name)
    return stored(await call.admin.policies.put(record, check=call.precondition(f"the policy {name!r}")))


@route("DELETE", *ONE, conditional=True)
async def delete_policy(call: ApiRequest, vhost: str, name: str) -> None:
    check = call.precondition(f"the policy {name!r}")
    await call.admin.policies.delete(vhost, name, operator=is_operator(call), check=check)
