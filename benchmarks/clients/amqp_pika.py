"""AMQP through pika, on its asynchronous connection: the blocking one waits for each confirm."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pika
from pika.adapters.select_connection import IOLoop

from redmq_server.cli.load.job import Arrivals, Figures, Job, RunFailed
from redmq_server.cli.load.race import Stopwatch

PERSISTENT = pika.BasicProperties(delivery_mode=2)
# pika writes nothing until it is given a turn, so it gets one after this much has been published.
BURST_BYTES = 2**16
QUORUM_ACK_SECONDS = 0.2


def queue_arguments(job: Job) -> dict[str, str]:
    return {"x-queue-type": "stream" if job.stream else "quorum"} if job.quorum or job.stream else {}


@contextmanager
def prepared(job: Job) -> Iterator[None]:
    with pika.BlockingConnection(pika.URLParameters(job.url)) as connection:
        channel = connection.channel()
        channel.exchange_declare(job.exchange, job.handler, durable=True)
        for queue, pattern in job.patterns():
            channel.queue_declare(queue, durable=True, arguments=queue_arguments(job))
            channel.queue_bind(queue, job.exchange, pattern)
    try:
        yield
    finally:
        with pika.BlockingConnection(pika.URLParameters(job.url)) as connection:
            channel = connection.channel()
            left = sum(channel.queue_delete(queue).method.message_count for queue in job.channels)
            channel.exchange_delete(job.exchange)
    if left and not job.stream:
        raise RunFailed(f"{left:,} messages were left in the queues")


class Loop:
    """pika's callbacks as steps: `run(n)` returns once `done` has been called n times."""

    def __init__(self) -> None:
        self.io = IOLoop()
        self._awaited = 0

    def done(self, *_: object) -> None:
        self._awaited -= 1
        if not self._awaited:
            self.io.stop()

    def run(self, times: int = 1) -> None:
        self._awaited = times
        self.io.start()
        if self._awaited:
            raise RunFailed(str(self._error))

    def fail(self, _: object, error: object) -> None:
        self._error = error
        self.io.stop()

    def open_channel(self, url: str, then: Callable[[Any], object]) -> None:
        def opened(connection: Any) -> None:
            connection.channel(on_open_callback=then).add_on_close_callback(self.fail)

        pika.SelectConnection(pika.URLParameters(url), opened, self.fail, self.fail, custom_ioloop=self.io)


class Publisher:
    """One connection. It draws on `messages`, which it may share, while its window has room."""

    def __init__(self, loop: Loop, job: Job, messages: Iterator[tuple[bytes, str]]) -> None:
        self._loop, self._job, self._messages = loop, job, messages
        self._unconfirmed: dict[int, None] = {}
        self._published = 0
        self._started = 0.0
        self._timer_set = False
        loop.open_channel(job.url, self._opened)

    def start(self) -> None:
        self._started = time.monotonic()
        self._publish()

    def _opened(self, channel: Any) -> None:
        self._channel = channel
        channel.confirm_delivery(self._confirmed, callback=self._loop.done)

    def _publish(self) -> None:
        job, burst = self._job, 0
        self._timer_set = False
        while len(self._unconfirmed) < job.window:
            early = self._started + self._published / job.pace - time.monotonic() if job.pace else 0
            if early > 0 or burst >= BURST_BYTES:
                self._timer_set = True
                self._loop.io.call_later(max(early, 0), self._publish)
                return
            message = next(self._messages, None)
            if message is None:
                if not self._unconfirmed:
                    self._loop.done()
                return
            self._channel.basic_publish(job.exchange, message[1], message[0], PERSISTENT)
            self._published += 1
            self._unconfirmed[self._published] = None
            burst += job.size

    def _confirmed(self, frame: Any) -> None:
        method = frame.method
        if not isinstance(method, pika.spec.Basic.Ack):
            raise RunFailed("the broker refused a message")
        if method.multiple:
            self._unconfirmed = {tag: None for tag in self._unconfirmed if tag > method.delivery_tag}
        else:
            del self._unconfirmed[method.delivery_tag]
        if not self._timer_set:
            self._publish()


def send(job: Job, stopwatch: Stopwatch) -> Figures:
    loop = Loop()
    messages = zip(job.bodies(), job.keys(), strict=False)
    publishers = [Publisher(loop, job, messages) for _ in range(job.connections)]
    loop.run(len(publishers))
    with stopwatch:
        for publisher in publishers:
            loop.io.call_later(0, publisher.start)
        loop.run(len(publishers))
    return {}


def read(job: Job, stopwatch: Stopwatch) -> Figures:
    loop, arrivals = Loop(), Arrivals(job)

    def subscribe(channel: Any) -> None:
        channel.basic_qos(prefetch_count=job.prefetch)
        for queue in job.channels:
            channel.basic_consume(
                queue, take, arguments={"x-stream-offset": "first"} if job.stream else {}, callback=loop.done
            )

    def take(channel: Any, method: Any, properties: Any, body: bytes) -> None:
        last = arrivals.add(body)
        if last or method.delivery_tag % job.ack_every == 0:
            channel.basic_ack(method.delivery_tag, multiple=job.ack_every > 1)
        if last:
            # An ack has no answer, but one to a later request shows that the broker has read it.
            channel.queue_declare(job.channels[0], passive=True, callback=loop.done)

    loop.open_channel(job.url, subscribe)
    loop.run(len(job.channels))
    with stopwatch:
        loop.run()
    if job.quorum:
        # Leaving at once could lose acks that RabbitMQ has read but not yet passed to the queue.
        time.sleep(QUORUM_ACK_SECONDS)
    return arrivals.check()
