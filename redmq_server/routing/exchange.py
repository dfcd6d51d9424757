"""One exchange in memory: its record, its bindings and its taps."""

from redmq_client.protocol.names import join_address
from redmq_server.model.address import Address
from redmq_server.model.destinations import read_only
from redmq_server.model.records import ExchangeRecord
from redmq_server.model.sending import Route
from redmq_server.routing.bindings import BindingSet, TapSet
from redmq_server.routing.calls import Decision


class ExchangeState:
    """With no `record`, it only keeps the bindings of an exchange that this broker does not have."""

    __slots__ = (
        "arguments",
        "bindings",
        "by_decision",
        "by_key",
        "handler",
        "name",
        "prefix",
        "record",
        "taps",
        "vhost",
    )

    def __init__(self, vhost: str, name: str) -> None:
        self.vhost = vhost
        self.name = name
        self.prefix = join_address(name, "")
        self.bindings = BindingSet()
        self.taps = TapSet()
        # Routes that were worked out before. `RouteCache` fills and empties these.
        self.by_key: dict[str, Route] = {}
        self.by_decision: dict[Decision, Route] = {}
        self.describe(None)

    def describe(self, record: ExchangeRecord | None) -> None:
        self.record = record
        # Only a handler's own exchange has bindings and no stored record.
        self.handler = record.handler if record else self.name
        self.arguments = read_only(record.declared.arguments if record and record.declared else {})

    def address(self, key: str) -> Address:
        """`Address((self.name, key), self.vhost)`, at a third of the cost, for a key that is known to be good."""
        address = str.__new__(Address, self.prefix + key)
        address.exchange = self.name
        address.key = key
        address.vhost = self.vhost
        return address
