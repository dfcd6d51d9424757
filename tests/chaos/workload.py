"""The senders, channels and readers of every run."""

from typing import NamedTuple

EXCHANGE = "chaos"
SENDERS = ("native", "native", "amqp")
# The readers of `picky` reject every number that this divides.
REJECT_EVERY = 20


class Channel(NamedTuple):
    name: str
    # The protocols of its readers. With none it is read only after the last fault, and so shows just what was stored.
    readers: tuple[str, ...] = ()
    # It should get every number that this divides.
    every: int = 1
    ordered: bool = True


# On a Cluster of three shards, the first three start on different shards, and the last on another than `picky`.
CHANNELS = (
    Channel("shared", readers=("native", "amqp")),
    Channel("picky", readers=("native",)),
    Channel("vault"),
    Channel("rejects", every=REJECT_EVERY, ordered=False),
)
