"""A sender process: `python -m tests.chaos.senders PROTOCOL DIRECTORY SENDER RATE SEED PORT...`.

It never sends a number twice itself, so a second copy can only be the work of the client library or the broker.
"""

import contextlib
import itertools
import random
import signal
import sys
import threading
import time

from redmq_client import Client, Receipt, RedMQError
from tests.chaos.history import SenderLog, make_body
from tests.chaos.workload import EXCHANGE

# The largest is more than one batch of the native client, so that several are on their way at once.
BATCH_SIZES = (1, 5, 20, 60, 700)
BATCH_WEIGHTS = (20, 20, 30, 29, 1)
PATIENCE_SECONDS = 60


def batches(log, rate, seed):
    """Ranges of numbers, at up to `rate` numbers a second, until SIGTERM."""
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    sizes, first = random.Random(seed), 0
    while not stopping.is_set():
        [size] = sizes.choices(BATCH_SIZES, BATCH_WEIGHTS)
        due = time.monotonic() + size / rate
        numbers = range(first, first + size)
        log.sending(numbers)
        yield numbers
        first += size
        time.sleep(max(0, due - time.monotonic()))


def send_native(ports, sender, log, work):
    with Client("redmq://" + ",".join(f"127.0.0.1:{port}" for port in ports), timeout=PATIENCE_SECONDS) as client:
        for numbers in work:
            try:
                client.send_many((make_body(sender, number), f"{EXCHANGE}@") for number in numbers)
                log.confirmed(numbers)
            except RedMQError as error:
                print(time.monotonic(), numbers, repr(error), flush=True)
                log.confirmed(numbers[: error.index])
                for number, outcome in zip(numbers[error.index :], error.outcomes, strict=False):
                    if isinstance(outcome, Receipt):
                        log.confirmed(range(number, number + 1))


def send_amqp(ports, sender, log, work):
    import amqp

    def settle(tag, multiple, stored):
        for each in [each for each in unconfirmed if each <= tag] if multiple else [tag]:
            number = unconfirmed.pop(each)
            if stored:
                log.confirmed(range(number, number + 1))

    for port in itertools.cycle(ports):
        connection = amqp.Connection(f"127.0.0.1:{port}", connect_timeout=PATIENCE_SECONDS)
        tags, unconfirmed = itertools.count(1), {}
        try:
            connection.connect()
            channel = connection.channel()
            channel.confirm_select()
            channel.events["basic_ack"].add(lambda tag, multiple: settle(tag, multiple, stored=True))
            channel.events["basic_nack"].add(lambda tag, multiple: settle(tag, multiple, stored=False))
            for numbers in work:
                for number in numbers:
                    unconfirmed[next(tags)] = number
                    channel.basic_publish(amqp.Message(make_body(sender, number), delivery_mode=2), EXCHANGE)
                while unconfirmed:
                    connection.drain_events(timeout=PATIENCE_SECONDS)
            return
        except (OSError, amqp.AMQPError) as error:
            print(time.monotonic(), port, repr(error), flush=True)
            time.sleep(0.1)
        finally:
            with contextlib.suppress(OSError):
                connection.collect()


def main(protocol, directory, sender, rate, seed, *ports):
    log = SenderLog(directory, sender)
    send = {"native": send_native, "amqp": send_amqp}[protocol]
    send(ports, int(sender), log, batches(log, float(rate), seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
