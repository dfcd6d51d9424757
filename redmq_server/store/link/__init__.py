"""The way to Redis: one server, a Sentinel group, a Cluster or fakeredis, behind one `Link`."""

from redmq_server.store.link.base import Call, Link, Script, Subscriber
from redmq_server.store.link.connection import ReplyError
from redmq_server.store.link.memory import in_memory
from redmq_server.store.link.startup import connect

__all__ = ["Call", "Link", "ReplyError", "Script", "Subscriber", "connect", "in_memory"]
