import asyncio

import aio_pika
from aio_pika.patterns import JsonRPC

from tests.support.proxy import Proxy


def test_concurrent_confirmed_publishes_all_arrive(broker, name):
    async def main():
        async with await aio_pika.connect(broker.amqp_url) as connection:
            channel = await connection.channel()
            await channel.set_qos(prefetch_count=20)
            exchange = await channel.declare_exchange(name, aio_pika.ExchangeType.TOPIC, auto_delete=True)
            queue = await channel.declare_queue(exclusive=True)
            await queue.bind(exchange, "n.*")
            await asyncio.gather(*(exchange.publish(aio_pika.Message(b"%d" % n), f"n.{n}") for n in range(200)))
            numbers = []
            async with queue.iterator() as messages:
                async for message in messages:
                    async with message.process():
                        numbers.append(int(message.body))
                    if len(numbers) == 200:
                        break
            return numbers

    assert sorted(asyncio.run(main())) == list(range(200))


def test_the_rpc_pattern_works(broker, name):
    async def add(*, a, b):
        return a + b

    async def main():
        async with await aio_pika.connect(broker.amqp_url) as connection:
            rpc = await JsonRPC.create(await connection.channel())
            await rpc.register(name, add, auto_delete=True)
            return await rpc.call(name, kwargs={"a": 2, "b": 3})

    assert asyncio.run(main()) == 5


def test_a_robust_connection_gets_back_what_it_held_when_cut(broker, name):
    async def main(proxy):
        url = f"amqp://guest:guest@127.0.0.1:{proxy.port}/"
        async with await aio_pika.connect_robust(url, reconnect_interval=0.1) as connection:
            channel = await connection.channel()
            received = asyncio.Queue()
            await (await channel.declare_queue(name, durable=True)).consume(received.put)
            await channel.default_exchange.publish(aio_pika.Message(b"held"), name)
            first = await received.get()
            proxy.cut()
            return [(message.body, message.redelivered) for message in (first, await received.get())]

    with Proxy(broker.amqp_port) as proxy:
        assert asyncio.run(main(proxy)) == [(b"held", False), (b"held", True)]
