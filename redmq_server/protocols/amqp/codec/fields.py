"""Moved to `redmq_server.model.amqp.fields`."""

from redmq_server.model.amqp.fields import decode_table, encode_table

__all__ = ["decode_table", "encode_table"]
