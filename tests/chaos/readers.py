"""A reader process: `python -m tests.chaos.readers DIRECTORY PORTS PROTOCOL CHANNEL READER`.

A reader writes a message down only just before it settles it, and keeps the newest few in hand. So at almost any moment
it holds messages that count as lost unless the broker delivers them again.
"""

import contextlib
import itertools
import json
import sys
import time
from collections import deque

from redmq_client import DeliveryLost, Unavailable
from tests.chaos.clients import Ports, amqp_connection, note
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

    channel = ports.client().channel(name, prefetch=PREFETCH)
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
            note(repr(error))
            while in_hand:
                with contextlib.suppress(DeliveryLost):
                    in_hand.popleft().release()


def read_amqp(ports, name, log):
    for port in itertools.cycle(ports.amqp):
        in_hand = deque()
        with amqp_connection(port) as open_channel:
            channel = open_channel()
            channel.basic_qos(0, PREFETCH, False)
            channel.basic_consume(name, callback=in_hand.append)
            while True:
                due = time.monotonic() + IDLE_SECONDS
                try:
                    while len(in_hand) < 4 * IN_HAND and time.monotonic() < due:
                        channel.connection.drain_events(timeout=IDLE_SECONDS)
                    keep = IN_HAND if time.monotonic() < due else 0
                except TimeoutError:
                    keep = 0
                done = [in_hand.popleft() for _ in range(len(in_hand) - keep)]
                for message in done:
                    log.delivered(bytes(message.body), message.delivery_info["redelivered"])
                # One out of turn, and then the rest at once.
                if len(done) > 2:
                    channel.basic_ack(done[1].delivery_tag)
                if done:
                    channel.basic_ack(done[-1].delivery_tag, multiple=True)


def drain(client, name, count, log):
    """Read up to `count` messages, which may have expired or been dropped since they were counted."""
    with client.channel(name, create=False) as channel:
        for message in channel.messages(limit=count, idle=IDLE_SECONDS):
            log.delivered(message.body, message.redelivered)
            message.ack()


def main(directory, ports, protocol, channel, reader):
    read = {"native": read_native, "amqp": read_amqp}[protocol]
    read(Ports(*json.loads(ports)), channel, ReaderLog(directory, channel, reader))


if __name__ == "__main__":
    main(*sys.argv[1:])
