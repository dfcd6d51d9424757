"""The earlier name of `declarations`."""

from redmq_server.protocols.amqp.declarations import check_queue

__all__ = ["check_queue"]
