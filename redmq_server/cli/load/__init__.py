"""Timed, checked load on a broker. `redmq bench` and the comparison with other brokers both measure with it."""
