"""Registers `twistd redmq` and `twist redmq`."""

from twisted.application.service import ServiceMaker

redmq = ServiceMaker("RedMQ", "redmq_server.service.entry", "A message router on Redis.", "redmq")
