"""The rows of the benchmark: the work, the sides that do it, and the targets."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks import footprint, scenes
from benchmarks.clients import amqp_c, amqp_pika, jetstream, kombu_redis, redis_list
from benchmarks.trial import Stage, stream
from redmq_server.cli.load import native
from redmq_server.cli.load.job import Job


class Side(NamedTuple):
    name: str
    label: str
    stage: Stage


class Target(NamedTuple):
    """The `metric` of the row's first side is at least `bound`: times that of the side `against`, if there is one."""

    against: str | None
    bound: float
    metric: str = "rate"
    at_most: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    sides: list[Side]
    targets: list[Target]


def redmq(shape: Job, probe: int, channels: int = 1) -> Side:
    return Side("redmq", "RedMQ", stream("redmq", native, probe, shape, channels))


def rabbitmq(shape: Job, probe: int, channels: int = 1) -> Side:
    return Side("rabbitmq", "RabbitMQ, pika", stream("rabbitmq", amqp_pika, probe, shape, channels))


def against_rabbitmq(name: str, title: str, shape: Job, probe: int, targets: list[Target], channels: int = 1) -> Row:
    return Row(name, title, [redmq(shape, probe, channels), rabbitmq(shape, probe, channels)], targets)


def large_bodies(name: str, title: str, shape: Job, probe: int) -> Row:
    bare = Side("list", "A bare Redis list", stream("redis", redis_list, probe, shape))
    return Row(name, title, [redmq(shape, probe), rabbitmq(shape, probe), bare], LEVEL)


def against_plain(name: str, title: str, stage: Stage, share: float) -> Row:
    plain = Side("plain", "RedMQ, the plain stream", stream("redmq", native, 20_000, Job()))
    return Row(name, title, [Side("redmq", "RedMQ", stage), plain], [Target("plain", share)])


LEVEL = [Target("rabbitmq", 1)]
# Lighter work than RedMQ is given, to show each peer at its best.
BATCHED = Job(ack_every=100)
UNMATCHED = Job(handler="fanout")

ROWS = [
    Row(
        "stream",
        "`send_many` to an iterating reader",
        [
            redmq(Job(), 20_000),
            rabbitmq(Job(), 3000),
            Side("rabbitmq-batched", "RabbitMQ, pika, 1 ack per 100", stream("rabbitmq", amqp_pika, 3000, BATCHED)),
            Side("jetstream", "JetStream, nats-py", stream("jetstream", jetstream, 3000, Job())),
            Side(
                "jetstream-batched", "JetStream, nats-py, 1 ack per 100", stream("jetstream", jetstream, 3000, BATCHED)
            ),
            Side("kombu", "kombu on Redis", stream("redis", kombu_redis, 200, Job())),
            Side("list", "A bare Redis list", stream("redis", redis_list, 50_000, Job())),
        ],
        [Target("rabbitmq", 6), Target("jetstream", 5), Target("kombu", 50), Target("list", 0.25)],
    ),
    Row(
        "amqp-c",
        "AMQP with rabbitmq-c",
        [
            Side("redmq", "RedMQ, rabbitmq-c", stream("redmq_amqp", amqp_c, 10_000, Job())),
            Side("rabbitmq", "RabbitMQ, rabbitmq-c", stream("rabbitmq", amqp_c, 5000, Job())),
            Side("rabbitmq-fanout", "RabbitMQ, rabbitmq-c, no matching", stream("rabbitmq", amqp_c, 5000, UNMATCHED)),
        ],
        [Target("rabbitmq", 2)],
    ),
    Row(
        "amqp-pika",
        "AMQP with pika",
        [Side("redmq", "RedMQ, pika", stream("redmq_amqp", amqp_pika, 3000, Job())), rabbitmq(Job(), 3000)],
        LEVEL,
    ),
    against_rabbitmq("single", "One confirmed send at a time", Job(window=1), 200, LEVEL),
    against_rabbitmq(
        "latency",
        "Send to receive at 1,000 msg/s",
        Job(pace=1000),
        100,
        [Target("rabbitmq", 1, "p50_ms", at_most=True), Target("rabbitmq", 1, "p99_ms", at_most=True)],
    ),
    against_rabbitmq(
        "connections",
        "50 connections, one confirmed send at a time on each",
        Job(window=1, connections=50),
        1500,
        [Target("rabbitmq", 1.5)],
    ),
    against_rabbitmq("fanout", "Fan-out to 100 channels", Job(handler="fanout"), 100, [Target("rabbitmq", 3)], 100),
    Row(
        "bindings",
        "100,000 topic bindings, keys that never repeat",
        [
            Side("redmq", "RedMQ", scenes.many_bindings),
            Side("plain", "RedMQ, 10 bindings", stream("redmq", native, 20_000, Job(bindings=10))),
        ],
        [Target("plain", 0.7)],
    ),
    Row("channels", "Making 100,000 channels", [Side("redmq", "RedMQ", footprint.many_channels)], []),
    against_plain("plugin", "Through a plain `def route` plugin", scenes.plugin, 0.5),
    against_plain("random-acks", "Acks in random order", stream("redmq", native, 20_000, Job(shuffle_acks=True)), 0.7),
    against_plain("backlog", "Behind a backlog of 1,000,000", scenes.backlog, 0.7),
    against_plain("crowd", "Beside 10,000 idle channels and 1,000 idle connections", scenes.crowd, 0.7),
    large_bodies("64k", "64 KiB bodies", Job(size=2**16), 500),
    large_bodies("1m", "1 MiB bodies", Job(size=2**20), 40),
    Row(
        "start",
        "Start and idle",
        [Side("redmq", "RedMQ", footprint.start_and_idle)],
        [
            Target(None, 1, "start_s", at_most=True),
            Target(None, 80, "idle_mb", at_most=True),
            Target(None, 1, "idle_cpu_percent", at_most=True),
        ],
    ),
    Row(
        "stalled",
        "1,000,000 waiting and a stalled reader",
        [Side("redmq", "RedMQ", footprint.stalled_readers)],
        [Target(None, 120, "peak_mb", at_most=True)],
    ),
    Row(
        "shards",
        "Redis Cluster, with as many brokers as shards",
        [Side(f"shards{count}", f"{count} of each", scenes.shards(count)) for count in (1, 2, 3)],
        [],
    ),
]
