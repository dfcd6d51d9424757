"""`Handler`, which a plugin may subclass so that a type checker knows what the broker gives it."""

from typing import TYPE_CHECKING

from redmq_server.interfaces import IRouter

if TYPE_CHECKING:
    import redis.asyncio
    from redis import Redis


class Handler:
    """It has no behaviour, and serves for commands as well."""

    router: IRouter
    async_redis: "redis.asyncio.Redis"
    redis: "Redis"
