"""The senders, channels and readers of every run. A message's sender and number fix everything about it."""

from typing import NamedTuple

# Longer than any run, even with its clock steps.
DAY = 86_400
SHORT_TTL = 0.5
# The readers of `picky` reject every number that this divides.
REJECT_EVERY = 20
# On a job's first attempt its worker fails if the first of these divides its number, and hangs if the second does.
FAIL_EVERY, HANG_EVERY = 7, 23
GROUPS, ACK_TIMEOUT, TICK_SECONDS = 8, 1.0, 1.0
# The stream keeps about this many seconds of its senders' bodies, which is more than lies between two drains.
RETAINED_SECONDS = 300


class Sender(NamedTuple):
    # Its function in senders.py.
    kind: str
    # A fan-out exchange, or the plugin's.
    exchange: str
    # Its share of the messages, and the mean pause between its batches while it is in no hurry.
    share: float = 0
    pause: float = 0.8
    body_bytes: int = 64


SENDERS = (
    Sender("native", "plain", 0.61, pause=0.5),
    Sender("native", "logged", 0.23, pause=0.7),
    Sender("amqp", "logged", 0.085),
    Sender("transactions", "logged", 0.03),
    Sender("varied", "varied", 0.012),
    Sender("under_policies", "governed", 0.02),
    Sender("against_deletes", "brief", 0.005),
    # With no share it has no process: a fault sends these.
    Sender("transactions", "large", body_bytes=128 * 1024),
    Sender("grouped", "grouped", 0.003, pause=1.5),
    Sender("native", "stamping", 0.005, pause=1.5),
    Sender("native", "bulk", body_bytes=16 * 1024),
)
PLAIN, VARIED, GOVERNED, BRIEF, LARGE, GROUPED, STAMPED, BULK = (0, 1, 2, 3), 4, 5, 6, 7, 8, 9, 10
LOGGED = PLAIN[1:]


class Terms(NamedTuple):
    """A send's options."""

    priority: int = 0
    delay: float | None = None
    ttl: float | None = None


def terms(sender, number):
    if sender != VARIED:
        return Terms()
    return Terms(
        number % 3, (None, None, None, 0.2, 1.0)[number % 5], (SHORT_TTL, SHORT_TTL, DAY, *[None] * 4)[number % 7]
    )


class Channel(NamedTuple):
    name: str
    senders: tuple[int, ...]
    # The protocols of its readers. With none it builds a backlog, and is drained only while no fault is under way.
    readers: tuple[str, ...] = ()
    options: dict | None = None
    # It should get every number that this divides.
    every: int = 1
    ordered: bool = True
    # Where a message may turn up instead: one with a short TTL, or any if the channel has a policy.
    dead_letters: tuple[str, ...] = ()
    has_policy: bool = False
    # The plugin adds its version to the bodies that it sends here.
    changed: bool = False

    @property
    def drops(self):
        return self.options is not None and self.options.get("dead_letter") is False


# On a Cluster of three shards, the first three start on different shards, and `rejects` on another than `picky`.
# Those with options are declared and bound at the start.
CHANNELS = (
    Channel("shared", PLAIN, ("native", "amqp"), {}),
    Channel("picky", PLAIN, ("native",), {"dead_letter": "rejects"}),
    Channel("vault", (*PLAIN, LARGE), (), {}),
    Channel("rejects", PLAIN, every=REJECT_EVERY, ordered=False),
    Channel("timed", (VARIED,), ("native",), {}, dead_letters=("timed.dead",)),
    Channel("ranked", (VARIED,), (), {}, dead_letters=("ranked.dead",)),
    Channel("capped", (VARIED,), (), {"max_length": 50, "overflow": "drop-oldest", "dead_letter": False}),
    Channel("governed", (GOVERNED,), (), {}, dead_letters=("governed.dead", "left", "right"), has_policy=True),
    # Stands for a row of channels that are declared, sent to and deleted.
    Channel("brief", (BRIEF,), readers=("its sender",)),
    Channel("jobs", (GROUPED,), ("jobs", "jobs"), {"ack_timeout": ACK_TIMEOUT}, ordered=False),
    Channel("original", (STAMPED,), (), {}),
    Channel("changed", (STAMPED,), (), {}, changed=True),
    Channel("changed.too", (STAMPED,), (), {}, changed=True),
    Channel("bulky", (BULK,), ("faults",), {}),
    # Each stands for a cursor of the stream: one that is drained like a backlog, and one that two readers share.
    Channel("log.behind", LOGGED),
    Channel("log.live", LOGGED, ("cursor", "cursor")),
)
STREAM, TICKS = "log", "ticks"
CHANGED = tuple(channel.name for channel in CHANNELS if channel.changed)
DEAD_LETTERS = ("rejects", *(name for channel in CHANNELS for name in channel.dead_letters))
BACKLOGS = tuple(channel.name for channel in CHANNELS if channel.options is not None and not channel.readers)


def group_of(number):
    return f"group {number % GROUPS}"


def declare(client, rate):
    for exchange in {sender.exchange for sender in SENDERS} - {"stamping"}:
        client.declare_exchange(exchange, "fanout")
    bytes_a_second = rate * sum(SENDERS[sender].share * SENDERS[sender].body_bytes for sender in LOGGED)
    client.stream(STREAM, retain_bytes=int(RETAINED_SECONDS * bytes_a_second)).bind("logged@")
    client.channel(TICKS, max_attempts=None)
    client.schedule("ticks", b"", TICKS, every=TICK_SECONDS)
    for name in DEAD_LETTERS:
        client.channel(name, max_attempts=None)
    for channel in CHANNELS:
        if channel.options is not None:
            declared = client.channel(channel.name, max_attempts=None, dedupe_window=DAY, **channel.options)
            for exchange in {SENDERS[sender].exchange for sender in channel.senders}:
                declared.bind(f"{exchange}@{'changed' if channel.changed else ''}")
