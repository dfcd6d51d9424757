"""Backlogs that outgrow a small Redis, and ways to see where they are."""

import contextlib
import itertools
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

from redmq_client import Client
from redmq_server.store.archive.segment import NAME
from tests.protocols.http.api import Api
from tests.support.channels import listed
from tests.support.files import files_in
from tests.support.server import REDMQ, clean_environment
from tests.support.wait import wait_until

MEMORY = "16mb"
# About one and a half times that, in messages of `SIZE`.
COUNT, SIZE = 6000, 4096
NOISE = random.Random(1).randbytes(2**20)


def body(number, size=SIZE):
    """Numbered, and too random to compress much."""
    at = number * 4099 % (len(NOISE) - size)
    return b"%08d" % number + NOISE[at : at + size - 8]


def number(message):
    """Also checks that the body is whole."""
    data = message if isinstance(message, bytes) else message.body
    assert data == body(int(data[:8]), len(data))
    return int(data[:8])


def send(client, name, numbers, size=SIZE, **options):
    client.send_many(((body(each, size), name) for each in numbers), **options)


def fill(client, name, count=COUNT, **options):
    send(client, name, range(count), **options)
    wait_until(lambda: archived(client, name))


@contextlib.contextmanager
def still_sending(server, name, count, kinds, batch=400):
    """The future of a backlog that has begun to arrive, in batches that take turns at the options in `kinds`."""

    def send_rest():
        for first, options in zip(range(batch, count, batch), itertools.cycle(kinds)):
            send(sender, name, range(first, first + batch), **options)

    with Client(server.url) as sender, ThreadPoolExecutor(1) as thread:
        send(sender, name, range(batch), **kinds[-1])
        yield (sending := thread.submit(send_rest))
    sending.result()


def drain(client, name, count):
    """The numbers of the next `count` messages, which are acked."""
    taken = []
    with client.channel(name) as channel:
        for message in channel.messages(limit=count, idle=30):
            taken.append(number(message))
            message.ack()
    return taken


def archived(client, name):
    return listed(client, name)["archived"]


def files(folder):
    """The names of the segments' files, oldest first."""
    names = [f"{path.parent.name}/{path.name}" for path in files_in(folder)]
    assert all(map(NAME.fullmatch, names)), names
    return sorted(names, key=lambda name: int(name.rpartition("-")[2].partition(".")[0]))


def indexed(redis):
    """Every name that Redis knows, as a segment or as a claim, with its score."""
    keys = redis.scan_iter("redmq:segments:*", count=1000)
    return {name.decode(): score for key in keys for name, score in redis.zrange(key, 0, -1, withscores=True)}


def wait_until_tidy(redis, folder):
    """No orphan and no claim is left, and no segment is missing."""

    def tidy():
        known = indexed(redis)
        return set(files(folder)) == set(known) and all(score > 0 for score in known.values())

    wait_until(tidy)


def wait_until_empty(redis, folder):
    wait_until(lambda: not files(folder) and not indexed(redis))


def alarms(server):
    """The causes of its alarms, by name."""
    return {name: cause for node in Api(server).get("nodes") for name, cause in node["alarm_causes"].items()}


def redmq(*arguments, env=None):
    """Run a command, and return its status and all that it wrote."""
    done = subprocess.run(
        [*REDMQ, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=clean_environment(**(env or {})),
        timeout=120,
        check=False,
    )
    assert "Traceback" not in done.stdout, done.stdout
    return done.returncode, done.stdout
