"""`redmq migrate`. In this package a *queue* is RabbitMQ's, and a *channel* is RedMQ's."""

from redmq_server.cli.migrate.command import migrate_command

__all__ = ["migrate_command"]
