"""A router with no broker around it, fed as the broker feeds it."""

import asyncio

import msgspec

from redmq_client.protocol.envelope import NO_HEADERS, Send
from redmq_client.protocol.errors import RedMQError
from redmq_client.protocol.names import split_address
from redmq_server.clock import AdjustableClock
from redmq_server.model.limits import Limits
from redmq_server.model.records import BindingRecord, Declared, ExchangeRecord, Owner
from redmq_server.routing import Routers, load_plugins

ORIGIN = bytes(range(8))
OWNER = Owner("node", "session", "client")


def make_send(address, body=b"", headers=None, extras=None):
    kind = "bytes" if isinstance(body, bytes) else "json"
    data = body if kind == "bytes" else msgspec.json.encode(body)
    packed = msgspec.Raw(msgspec.msgpack.encode(headers)) if headers else NO_HEADERS
    return Send(*split_address(address), data, kind, "sender", packed, extras)


def names(route):
    return sorted(target.name for target in route.targets)


class Rig:
    def __init__(self, *classes, paths=(), redis=None, **limits):
        self.clock = AdjustableClock()
        self.routers = Routers(load_plugins(paths, classes), Limits(**limits), lambda: redis, lambda: redis, self.clock)
        self.router = self.routers.router("/")
        self.channels = set()
        self.loop = None
        self.router.has_channel = self.channels.__contains__

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.routers.close()
        if self.loop:
            self.run(asyncio.sleep(0))
            self.loop.close()

    def run(self, coroutine):
        self.loop = self.loop or asyncio.new_event_loop()
        return self.loop.run_until_complete(coroutine)

    def run_hurried(self, coroutine, ready, seconds):
        """Run it, and move the clock on by `seconds` each time that `ready()` is true."""

        async def hurry():
            task = asyncio.ensure_future(coroutine)
            while not await self.clock.wait(task, 0.002):
                if ready():
                    self.clock.advance(seconds)
            return task.result()

        return self.run(asyncio.wait_for(hurry(), 60))

    def declare(self, name, handler, alternate=None, arguments=None):
        record = ExchangeRecord("/", name, handler, alternate, declared=Declared(arguments=arguments or {}))
        self.router.check_exchange(record)
        self.router.put_exchange(record)

    def bind(self, address, destination, arguments=None, kind="channel", owner=None):
        record = BindingRecord("/", *split_address(address), kind, destination, arguments or {}, owner)
        self.router.check_binding(record)
        self.router.add_binding(record)
        return record

    def tap(self, address, name, arguments=None):
        return self.bind(address, name, arguments, "broadcast", OWNER)

    async def route_batch(self, sends):
        routes = self.router.route(sends, "ann", ORIGIN, 1)
        if None in routes:
            await self.router.route_rest(sends, "ann", ORIGIN, 1, routes)
        return routes

    def route(self, address, body=b"", headers=None, extras=None):
        sends = [make_send(address, body, headers, extras)]
        [route] = self.router.route(sends, "ann", ORIGIN, 1)
        if route is None:
            [route] = self.run(self.route_batch(sends))
        if isinstance(route, RedMQError):
            raise route
        return route

    def reaches(self, address, body=b"", headers=None, extras=None):
        return names(self.route(address, body, headers, extras))

    def seen_by(self, address, headers=None):
        return sorted(tap.name for tap in self.route(address, headers=headers).taps)

    def explain(self, address, body=b"", headers=None):
        return self.run(self.router.trace(make_send(address, body, headers), "ann"))[1]

    def statistics(self, name):
        return next(row for row in self.routers.statistics() if row["name"] == name)
