"""The way to Redis: one server, a Sentinel group, a Cluster or fakeredis, behind one `Link`."""

from redmq_server.store.redis.base import Call, Link, Memory, Script, Subscriber
from redmq_server.store.redis.connection import ReplyError
from redmq_server.store.redis.memory import in_memory
from redmq_server.store.redis.startup import connect

__all__ = ["Call", "Link", "Memory", "ReplyError", "Script", "Subscriber", "connect", "in_memory"]
