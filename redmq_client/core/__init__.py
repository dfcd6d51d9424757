"""The client's side of the protocol, with no I/O: a driver feeds it bytes and time, and writes out what it says."""

import logging

log = logging.getLogger("redmq_client")
