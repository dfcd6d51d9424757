"""A reader process: `python -m tests.chaos.readers PROTOCOL DIRECTORY CHANNEL READER PORT...`.

It writes a message down only just before it settles it, and keeps the newest few in hand. So at almost any moment it
holds messages that count as lost unless the broker delivers them again.
"""

import contextlib
import itertools
import sys
import time
from collections import deque

from redmq_client import Client, DeliveryLost, Unavailable
from tests.chaos.history import ReaderLog, identify
from tests.chaos.workload import REJECT_EVERY

IN_HAND = 20
IDLE_SECONDS = 0.3
PREFETCH = 500


def read_native(ports, name, log):
    def settle(message):
        log.delivered(message.body, message.redelivered)
        if name == "picky" and identify(message.body)[1] % REJECT_EVERY == 0:
            message.reject()
        else:
            message.ack()

    client = Client("redmq://" + ",".join(f"127.0.0.1:{port}" for port in ports), timeout=60)
    channel = client.channel(name, prefetch=PREFETCH)
    in_hand = deque()
    while True:
        try:
            for message in channel.messages(idle=IDLE_SECONDS):
                in_hand.append(message)
                if len(in_hand) > IN_HAND:
                    settle(in_hand.popleft())
            while in_hand:
                settle(in_hand.popleft())
        except Unavailable as error:
            print(time.monotonic(), repr(error), flush=True)
            while in_hand:
                with contextlib.suppress(DeliveryLost):
                    in_hand.popleft().release()


def read_amqp(ports, name, log):
    import amqp

    for port in itertools.cycle(ports):
        connection = amqp.Connection(f"127.0.0.1:{port}", connect_timeout=60)
        in_hand = deque()
        try:
            connection.connect()
            channel = connection.channel()
            channel.basic_qos(0, PREFETCH, False)
            channel.basic_consume(name, callback=in_hand.append)
            while True:
                try:
                    connection.drain_events(timeout=IDLE_SECONDS)
                    keep = IN_HAND
                except TimeoutError:
                    keep = 0
                while len(in_hand) > keep:
                    message = in_hand.popleft()
                    log.delivered(bytes(message.body), message.delivery_info["redelivered"])
                    channel.basic_ack(message.delivery_tag)
        except (OSError, amqp.AMQPError) as error:
            print(time.monotonic(), port, repr(error), flush=True)
            time.sleep(0.1)
        finally:
            with contextlib.suppress(OSError):
                connection.collect()


def main(protocol, directory, channel, reader, *ports):
    {"native": read_native, "amqp": read_amqp}[protocol](ports, channel, ReaderLog(directory, channel, reader))


if __name__ == "__main__":
    main(*sys.argv[1:])
