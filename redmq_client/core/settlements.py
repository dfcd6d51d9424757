"""What the application has said of a reader's messages, until the broker has committed it."""

from redmq_client.core import log
from redmq_client.protocol.errors import DeliveryLost
from redmq_client.protocol.wire import Nack


class Settlements:
    def __init__(self) -> None:
        # Not yet reported. Any thread may append to `acks`, with no lock.
        self.acks: list[int] = []
        self.nacks: list[Nack] = []
        self.reported = 0
        self.confirmed = 0

    @property
    def total(self) -> int:
        return self.reported + len(self.acks) + len(self.nacks)

    @property
    def unconfirmed(self) -> int:
        return self.total - self.confirmed

    def take(self) -> tuple[list[tuple[int, int]], list[Nack]]:
        """The runs of acks and the nacks, for a report."""
        acks = self.acks[:]
        del self.acks[: len(acks)]
        nacks, self.nacks = self.nacks, []
        self.reported += len(acks) + len(nacks)
        return _runs(acks), nacks

    def discard(self) -> None:
        self.acks.clear()
        self.nacks.clear()


class LostSettlements:
    """A channel's settlements that failed after their calls had returned. Its next call raises the error."""

    def __init__(self, channel: str) -> None:
        self.error: DeliveryLost | None = None
        self._channel = channel

    def record(self, count: int, cause: object) -> None:
        self.error = DeliveryLost(
            f"up to {count} earlier ack(s) on channel {self._channel!r} may not have counted, "
            f"so those messages may be delivered again: {cause}"
        )
        log.warning("%s", self.error)

    def clear(self) -> None:
        self.error = None

    def check(self) -> None:
        if error := self.error:
            self.error = None
            raise error


def _runs(tags: list[int]) -> list[tuple[int, int]]:
    if not tags:
        return []
    tags.sort()
    first = previous = tags[0]
    if tags == list(range(first, first + len(tags))):
        return [(first, len(tags))]
    runs = []
    for tag in tags:
        if tag > previous + 1:
            runs.append((first, previous - first + 1))
            first = tag
        previous = tag
    return [*runs, (first, previous - first + 1)]
