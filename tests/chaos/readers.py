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
from datetime import datetime

from redmq_client import DeliveryLost, Overtaken, Unavailable
from tests.chaos.clients import Ports, amqp_connection, note
from tests.chaos.history import MarkLog, ReaderLog, identify
from tests.chaos.workload import CHANGED, FAIL_EVERY, HANG_EVERY, REJECT_EVERY, STREAM, TICKS

IN_HAND = 20
IDLE_SECONDS = 0.3
PREFETCH = 500
JOB_SECONDS, RETRY_SECONDS = 0.003, 0.05
# What the plugin adds to a body.
VERSION_BYTES = 8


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


def read_jobs(ports, name, log, attempts):
    """It notes each attempt as it begins, and a delivery only for the one that finishes the job."""
    channel, hung = ports.client().channel(name), deque(maxlen=100)
    while True:
        try:
            for message in channel.messages():
                sender, number = identify(message.body)
                attempts.mark(message.attempt, sender, number)
                time.sleep(JOB_SECONDS)
                if message.attempt == 1 and not number % HANG_EVERY:
                    hung.append(message)
                elif message.attempt == 1 and not number % FAIL_EVERY:
                    message.retry(RETRY_SECONDS)
                else:
                    log.delivered(message.body, message.redelivered)
                    message.ack()
        except (Unavailable, DeliveryLost) as error:
            note(repr(error))


def read_cursor(ports, name, log, offsets):
    """A stream does not say what it has delivered before, so any message may come again."""
    stream = ports.client().stream(STREAM, create=False)
    while True:
        try:
            for message in stream.read("first", cursor=name):
                log.delivered(message.body, True)
                offsets.mark(message.offset, *identify(message.body))
                message.ack()
        except (Unavailable, DeliveryLost, Overtaken) as error:
            note(repr(error))


def drain(client, name, count, log, versions=None):
    """Read up to `count` messages, which may have expired or been dropped since they were counted."""
    with client.channel(name, create=False) as channel:
        for message in channel.messages(limit=count, idle=IDLE_SECONDS):
            body = message.body
            if name in CHANGED:
                body, version = body[:-VERSION_BYTES], int.from_bytes(body[-VERSION_BYTES:])
                versions.mark(version, *identify(body))
            log.delivered(body, message.redelivered)
            message.ack()


def drain_cursor(client, cursor, count, log, offsets):
    with client.stream(STREAM, create=False) as stream:
        for message in stream.read(0, cursor=cursor, limit=count):
            log.delivered(message.body, False)
            offsets.mark(message.offset, *identify(message.body))
            message.ack()


def drain_ticks(client, count, ticks):
    with client.channel(TICKS, create=False) as channel:
        for message in channel.messages(limit=count, idle=IDLE_SECONDS):
            due = datetime.fromisoformat(message.headers["x-schedule-tick"])
            ticks.mark(round(due.timestamp() * 1000), 0, int(message.id[16:], 16))
            message.ack()


def main(directory, ports, protocol, channel, reader):
    read = {"native": read_native, "amqp": read_amqp, "jobs": read_jobs, "cursor": read_cursor}[protocol]
    marks = [MarkLog(directory, channel, reader)] if protocol in ("jobs", "cursor") else []
    read(Ports(*json.loads(ports)), channel, ReaderLog(directory, channel, reader), *marks)


if __name__ == "__main__":
    main(*sys.argv[1:])
