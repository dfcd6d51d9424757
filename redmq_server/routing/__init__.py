"""Deciding where messages go. The broker feeds the topology in; nothing here stores anything."""

from redmq_server.plugins.loading import Plugins, load_plugins
from redmq_server.routing.explain import Explanation
from redmq_server.routing.router import VhostRouter
from redmq_server.routing.routers import Routers

__all__ = ["Explanation", "Plugins", "Routers", "VhostRouter", "load_plugins"]
