"""What the application has said of a reader's messages, until the broker has committed it."""

from collections import deque

from redmq_client.core import log
from redmq_client.protocol.errors import DeliveryLost
from redmq_client.protocol.wire import Nack
from redmq_client.protocol.wording import counted

# The first tag and the length of each.
Runs = list[tuple[int, int]]


class Settlements:
    def __init__(self) -> None:
        # Not yet reported. Any thread may append to `acks`, with no lock.
        self.acks: list[int] = []
        self.nacks: list[Nack] = []
        self.reported = 0
        self.confirmed = 0
        # The reports that are not confirmed yet, each with the count that confirms it.
        self._reports: deque[tuple[int, Runs, list[Nack]]] = deque()
        # Tags that have been counted as settled without the application.
        self._void: set[int] = set()

    @property
    def total(self) -> int:
        return self.reported + len(self.acks) + len(self.nacks)

    @property
    def unconfirmed(self) -> int:
        return self.total - self.confirmed

    def take(self) -> tuple[Runs, list[Nack]]:
        """The runs of acks and the nacks, for a report."""
        acks = self.acks[:]
        del self.acks[: len(acks)]
        if self._void:
            acks = [tag for tag in acks if tag not in self._void]
        runs, nacks, self.nacks = _runs(acks), self.nacks, []
        if runs or nacks:
            self.reported += len(acks) + len(nacks)
            self._reports.append((self.reported, runs, nacks))
        return runs, nacks

    def confirm(self, count: int) -> None:
        self.confirmed = count
        while self._reports and self._reports[0][0] <= count:
            self._reports.popleft()

    def outstanding(self) -> tuple[Runs, list[Nack]]:
        """All that may not have counted. This takes what was waiting for a report."""
        self.take()
        runs = [run for _, acks, _ in self._reports for run in acks]
        return runs, [nack for _, _, nacks in self._reports for nack in nacks]

    def write_off(self, tags: set[int], *, closing: bool) -> int:
        """Count as settled what the broker has taken back. Returns how many the application had settled in vain.

        A reader that is `closing` makes no more reports, so anything added for one would look like a lost ack.
        """
        settled = {*self.acks, *(nack.tag for nack in self.nacks)}
        for _, runs, nacks in self._reports:
            settled.update(*(range(first, first + count) for first, count in runs), (nack.tag for nack in nacks))
        self._void |= tags - settled
        if not closing:
            self.nacks += [Nack(tag, "release") for tag in tags - settled]
        return len(tags & settled)

    def withdraw(self, tag: int) -> None:
        """Forget the ack of a message that was written off."""
        if tag in self._void and tag in self.acks:
            self.acks.remove(tag)

    def discard(self) -> None:
        self.acks.clear()
        self.nacks.clear()


class LostSettlements:
    """A channel's settlements that failed after their calls had returned. Its next call raises the error."""

    def __init__(self, channel: str) -> None:
        self.error: DeliveryLost | None = None
        self._channel = channel

    def record(self, count: int, cause: object) -> None:
        kind = type(cause) if isinstance(cause, DeliveryLost) else DeliveryLost
        self.error = kind(
            f"up to {counted(count, 'earlier ack')} on channel {self._channel!r} may not have counted, "
            f"so those messages may be delivered again: {cause}"
        )
        log.warning("%s", self.error)

    def clear(self) -> None:
        self.error = None

    def check(self) -> None:
        if error := self.error:
            self.error = None
            raise error


def _runs(tags: list[int]) -> Runs:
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
