"""The plugins that the server in test_through_a_server.py loads."""

import sys
import time

from redmq_server import Broadcast, Channel, Exchange, router


@router.route
class myroute:
    def route(self, address, message):
        return {address: [Channel(address, self.redis)]}


@router.route
class pausing:
    def route(self, address, message):
        time.sleep(message.headers["pause"])
        return {address: [Channel(address)]}


@router.route
class gated:
    def route(self, address, message):
        self.redis.set(f"{address.key}.reached", 1)
        while not self.redis.exists(f"{address.key}.open"):
            time.sleep(0.01)
        return {address: [Channel(address)]}


@router.route
class lookup:
    async def route(self, address, message):
        return {address: [Channel((await self.async_redis.get(address.key)).decode())]}


@router.route(pure=True)
class spread:
    def route(self, address, message):
        key = address.key
        return {
            f"first@{message.user}": [Channel(f"{key}.a"), Broadcast(address)],
            f"second@{message.id}": [Channel(f"{key}.a"), Channel(f"{key}.b"), Exchange(f"direct@{key}")],
        }


@router.route
class exits:
    def route(self, address, message):
        sys.exit(1)


@router.command
class bound:
    def __init__(self):
        self.home = self.router.vhost

    def run(self, connection, exchange):
        return [self.home, *(binding.key for binding in self.router.bindings(exchange))]
