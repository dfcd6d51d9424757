"""Steering a channel's work: pausing it, and withdrawing or releasing single messages."""

from msgspec import Struct

from redmq_server.model.jobs import HeldUpGroup
from redmq_server.protocols.http.api.messages import MAX_MESSAGES, Natural
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.listing import Row
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import convert

route = Routes()


class Count(Struct):
    count: Natural = 20


@route("POST", "queues/{vhost}/{name}/pause")
async def pause(call: ApiRequest, vhost: str, name: str) -> None:
    async with call.session(vhost) as session:
        await session.jobs.pause(name)


@route("POST", "queues/{vhost}/{name}/resume")
async def resume(call: ApiRequest, vhost: str, name: str) -> None:
    async with call.session(vhost) as session:
        await session.jobs.resume(name)


@route("POST", "queues/{vhost}/{name}/messages/{identity}/cancel")
async def cancel(call: ApiRequest, vhost: str, name: str, identity: str) -> Row:
    async with call.session(vhost) as session:
        return {"cancelled": await session.jobs.cancel(name, identity)}


@route("POST", "queues/{vhost}/{name}/messages/{identity}/release")
async def release(call: ApiRequest, vhost: str, name: str, identity: str) -> Row:
    async with call.session(vhost) as session:
        return {"released": await session.jobs.release(name, identity)}


@route("GET", "queues/{vhost}/{name}/groups")
async def list_groups(call: ApiRequest, vhost: str, name: str) -> list[HeldUpGroup]:
    async with call.session(vhost) as session:
        return await session.jobs.groups(name, min(convert(call.query, Count).count, MAX_MESSAGES))
