"""The mailboxes of the channels that this broker has used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from redmq_server.broker.mailbox import Mailbox
from redmq_server.model.records import ChannelRecord
from redmq_server.topology.vhost import Vhost

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker


class Mailboxes:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._open: dict[tuple[str, str], Mailbox] = {}
        # Until some reader has a priority, turns need no sorting.
        self.has_priorities = False

    def __iter__(self) -> Iterator[Mailbox]:
        return iter(list(self._open.values()))

    def find(self, vhost: str, name: str) -> Mailbox | None:
        return self._open.get((vhost, name))

    def open(self, vhost: Vhost, name: str) -> Mailbox:
        """Raises `NotFound` if there is no such channel."""
        mailbox = self._open.get((vhost.name, name))
        if mailbox is None:
            mailbox = self._open[vhost.name, name] = Mailbox(self._broker, vhost, vhost.channel(name))
        return mailbox

    def wake(self, vhost: str, name: str) -> None:
        if mailbox := self._open.get((vhost, name)):
            mailbox.touch()

    def reconfigure(self, record: ChannelRecord) -> None:
        if mailbox := self._open.get((record.vhost, record.name)):
            before = mailbox.options
            mailbox.configure(record)
            if mailbox.options != before:
                mailbox.touch()

    def remove(self, record: ChannelRecord) -> bool:
        """Returns whether this broker had used the channel."""
        mailbox = self._open.pop((record.vhost, record.name), None)
        if mailbox:
            mailbox.close()
        return mailbox is not None
