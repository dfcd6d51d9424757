"""The `redmq` command."""

from redmq_server.cli.group import main

__all__ = ["main"]
