"""RedMQ runs each file in twisted/plugins, and takes the plugins that it finds there."""

from redmq_whoami import whoami

__all__ = ["whoami"]
