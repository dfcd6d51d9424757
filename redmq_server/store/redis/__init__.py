"""The way to Redis: one server, a Sentinel group, a Cluster or fakeredis, behind one `Link`."""

from redmq_server.store.redis.base import Command, Link, Memory, Script, ScriptCall, SlotMoving, Subscriber
from redmq_server.store.redis.connection import ReplyError
from redmq_server.store.redis.memory import in_memory
from redmq_server.store.redis.startup import connect

__all__ = [
    "Command",
    "Link",
    "Memory",
    "ReplyError",
    "Script",
    "ScriptCall",
    "SlotMoving",
    "Subscriber",
    "connect",
    "in_memory",
]
