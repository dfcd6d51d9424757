"""Handlers that fail or take their time, as a key in Redis tells them to."""

import time

from redmq_server import Channel, router


@router.route
class picky:
    def route(self, address, message):
        if self.redis.get(f"{address.key}.refused") == message.headers["number"].encode():
            raise ValueError("not this one")
        return {address: [Channel(address)]}


@router.route
class slow:
    def route(self, address, message):
        self.redis.incr("slow.calls")
        time.sleep(3)
        return {address: [Channel(address)]}
