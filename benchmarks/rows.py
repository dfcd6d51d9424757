"""The rows of the benchmark: the work, the sides that do it, and which of them are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import NamedTuple

from benchmarks import archive, footprint, history, setups
from benchmarks.cases import Setup, stream
from benchmarks.clients import amqp_c, amqp_pika, celery_tasks, jetstream, kombu_redis, redis_list
from benchmarks.drain import drain
from benchmarks.reloading import reloading
from redmq_server.cli.load import native
from redmq_server.cli.load.job import Job


class Side(NamedTuple):
    name: str
    label: str
    setup: Setup
    # Whether it runs on RedMQ, and so can be run on another checkout too.
    ours: bool = True


class Comparison(NamedTuple):
    """The `metric` of the row's first side, beside the best of the sides `against`, if there are any."""

    against: tuple[str, ...] = ()
    metric: str = "rate"


RABBITMQ = ("rabbitmq", "quorum")
PLAIN = [Comparison(("plain",))]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    sides: list[Side]
    comparisons: Sequence[Comparison] = (Comparison(RABBITMQ),)


def redmq(shape: Job, probe: int, channels: int = 1) -> Side:
    return Side("redmq", "RedMQ", stream("redmq", native, probe, shape, channels))


def peer(name: str, label: str, setup: Setup) -> Side:
    return Side(name, label, setup, ours=False)


def rabbitmq(label: str, setup: Callable[[Job], Setup], shape: Job, suffix: str = "") -> list[Side]:
    """A side for each type of queue."""
    return [
        peer(f"rabbitmq{suffix}", f"RabbitMQ classic, {label}", setup(shape)),
        peer(f"quorum{suffix}", f"RabbitMQ quorum, {label}", setup(replace(shape, quorum=True))),
    ]


def rabbitmq_pika(shape: Job, probe: int, channels: int = 1) -> list[Side]:
    return rabbitmq("pika", partial(stream, "rabbitmq", amqp_pika, probe, channels=channels), shape)


def both(shape: Job, probe: int, channels: int = 1) -> list[Side]:
    """Each broker through its usual Python client."""
    return [redmq(shape, probe, channels), *rabbitmq_pika(shape, probe, channels)]


def same_client(label: str, client: ModuleType, shape: Job, probe: int) -> list[Side]:
    ours = Side("redmq", f"RedMQ, {label}", stream("redmq_amqp", client, probe, shape))
    return [ours, *rabbitmq(label, partial(stream, "rabbitmq", client, probe), shape)]


def bare_list(shape: Job, probe: int) -> Side:
    return peer("list", "A bare Redis list", stream("redis", redis_list, probe, shape))


def against_plain(name: str, title: str, setup: Setup) -> Row:
    return Row(name, title, [Side("redmq", "RedMQ", setup), PLAIN_STREAM], PLAIN)


PLAIN_STREAM = Side("plain", "RedMQ, the plain stream", stream("redmq", native, 20_000, Job()))
CONNECTIONS = Job(window=1, connections=50)
TASKS = Job(handler="direct")
# Lighter work than RedMQ is given, to show each peer at its best.
BATCHED = Job(ack_every=100)
UNMATCHED = Job(handler="fanout")

ROWS = [
    Row(
        "stream",
        "`send_many` to an iterating reader",
        [
            redmq(Job(), 20_000),
            *rabbitmq_pika(Job(), 3000),
            *rabbitmq("pika, 1 ack per 100", partial(stream, "rabbitmq", amqp_pika, 3000), BATCHED, "-batched"),
            peer("jetstream", "JetStream, nats-py", stream("jetstream", jetstream, 3000, Job())),
            peer(
                "jetstream-batched", "JetStream, nats-py, 1 ack per 100", stream("jetstream", jetstream, 3000, BATCHED)
            ),
            peer("kombu", "kombu on Redis", stream("redis", kombu_redis, 200, Job())),
            bare_list(Job(), 50_000),
        ],
        [Comparison(RABBITMQ), Comparison(("jetstream",)), Comparison(("kombu",)), Comparison(("list",))],
    ),
    Row(
        "amqp-c",
        "AMQP with rabbitmq-c",
        [
            *same_client("rabbitmq-c", amqp_c, Job(), 10_000),
            *rabbitmq("rabbitmq-c, no matching", partial(stream, "rabbitmq", amqp_c, 5000), UNMATCHED, "-fanout"),
        ],
    ),
    Row("amqp-pika", "AMQP with pika", same_client("pika", amqp_pika, Job(), 3000)),
    Row("single", "One confirmed send at a time", both(Job(window=1), 200)),
    Row(
        "latency",
        "Send to receive at 1,000 msg/s",
        both(Job(pace=1000), 100),
        [Comparison(RABBITMQ, "p50_ms"), Comparison(RABBITMQ, "p99_ms")],
    ),
    Row("connections", "50 connections, one confirmed send at a time on each", both(CONNECTIONS, 1500)),
    Row("amqp-connections", "50 connections over AMQP", same_client("pika", amqp_pika, CONNECTIONS, 1500)),
    Row(
        "celery",
        "Celery tasks",
        [
            *same_client("Celery", celery_tasks, TASKS, 200),
            peer("redis", "Redis, Celery", stream("redis", celery_tasks, 200, TASKS)),
        ],
        [Comparison(RABBITMQ), Comparison(("redis",))],
    ),
    Row("fanout", "Fan-out to 100 channels", both(Job(handler="fanout"), 100, 100)),
    Row(
        "bindings",
        "100,000 topic bindings, keys that never repeat",
        [
            Side("redmq", "RedMQ", setups.many_bindings),
            Side("plain", "RedMQ, 10 bindings", stream("redmq", native, 20_000, Job(bindings=10))),
        ],
        PLAIN,
    ),
    Row("channels", "Making 100,000 channels", [Side("redmq", "RedMQ", footprint.many_channels)], []),
    against_plain("plugin", "Through a plain `def route` plugin", setups.plugin("benchroute")),
    against_plain("changed", "Through a plugin that changes the body", setups.plugin("benchchange")),
    Row(
        "reload",
        "Reloads under load, with 10,000 bindings",
        [Side("redmq", "RedMQ", reloading)],
        [Comparison(metric="gap_ms")],
    ),
    against_plain("groups", "Over 1,000 groups", stream("redmq", native, 20_000, Job(groups=1000))),
    against_plain("ack-timeout", "With `ack_timeout`", stream("redmq", native, 20_000, Job(ack_timeout=60))),
    against_plain("random-acks", "Acks in random order", stream("redmq", native, 20_000, Job(shuffle_acks=True))),
    against_plain("backlog", "Behind a backlog of 1,000,000", setups.backlog),
    against_plain("crowd", "Beside 10,000 idle channels and 1,000 idle connections", setups.crowd),
    Row("64k", "64 KiB bodies", [*both(Job(size=2**16), 500), bare_list(Job(size=2**16), 500)]),
    Row("1m", "1 MiB bodies", [*both(Job(size=2**20), 40), bare_list(Job(size=2**20), 40)]),
    Row(
        "start",
        "Start and idle",
        [Side("redmq", "RedMQ", footprint.start_and_idle)],
        [Comparison(metric=metric) for metric in ("start_s", "idle_mb", "idle_cpu_percent")],
    ),
    Row(
        "stalled",
        "1,000,000 waiting and a stalled reader",
        [Side("redmq", "RedMQ", footprint.stalled_readers)],
        [Comparison(metric="peak_mb")],
    ),
    Row(
        "shards",
        "Three shards and three brokers",
        [
            *(
                Side(f"shards{count}", f"Cluster, shards and brokers: {count}", setups.shards(count))
                for count in (3, 2, 1)
            ),
            Side("six", "One Redis, six channels", stream("redmq", native, 20_000, Job(), setups.SHARDED_CHANNELS)),
            PLAIN_STREAM,
        ],
        [Comparison(("plain",), "cpu.servers"), Comparison(("six",), "cpu.servers")],
    ),
    Row(
        "drain",
        "Draining a backlog of 1,000,000",
        [
            Side("redmq", "RedMQ", drain("redmq", native, native, Job())),
            *rabbitmq("pika", partial(drain, "rabbitmq", amqp_c, amqp_pika), Job()),
        ],
    ),
    Row(
        "history",
        "Reading a stream from the archive",
        [Side("redmq", "RedMQ", history.redmq), peer("rabbitmq", "RabbitMQ stream, pika", history.rabbitmq)],
        [Comparison(("rabbitmq",))],
    ),
    Row(
        "archive",
        "A backlog of 5 GiB under a 128 MiB Redis",
        [
            Side("redmq", "RedMQ", archive.archived),
            Side("memory", "RedMQ, in memory", archive.in_memory),
            *rabbitmq("rabbitmq-c", archive.rabbitmq, archive.SHAPE),
        ],
        [
            *(Comparison(peers, rate) for rate in ("fill_rate", "drain_rate") for peers in (("memory",), RABBITMQ)),
            Comparison(("memory",), "p99_ms"),
            Comparison(metric="peak_total_mb"),
            Comparison(metric="restart_s"),
        ],
    ),
]
