"""Route each tenant's messages to the channel that Redis names for it.

redmq serve --plugins examples/tenants.py
redis-cli -u "$(redmq redis-url)" HSET tenants acme gold
redmq send tenants@acme hello
"""

from redmq_server import Channel, router


@router.route
class tenants:
    def route(self, address, message):
        # A plain `def` runs in a thread, so it may wait for Redis.
        channel = self.redis.hget("tenants", address.key)
        if channel is None:
            return {}
        return {address: [Channel(channel.decode())]}
