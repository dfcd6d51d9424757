"""Moved to `redmq_server.model.amqp.replies`."""

from redmq_server.model.amqp.replies import AmqpError

__all__ = ["AmqpError"]
