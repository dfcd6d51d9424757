"""Moved to `redmq_server.model.amqp.properties`."""

from redmq_server.model.amqp.properties import join_properties, split_properties

__all__ = ["join_properties", "split_properties"]
