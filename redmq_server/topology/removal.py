"""What else goes when a channel, exchange or binding is removed."""

from collections import Counter
from collections.abc import Iterable

from redmq_server.model.records import BindingRecord, Change, ChannelRecord, ExchangeRecord, Record
from redmq_server.topology.cache import in_order
from redmq_server.topology.vhost import Vhost


def removal(vhost: Vhost, records: Iterable[BindingRecord | ChannelRecord | ExchangeRecord]) -> Change | None:
    """Remove `records`, their bindings, and each auto-delete exchange that loses its last binding."""
    doomed: dict[tuple[object, ...], Record] = {}
    unbound: Counter[str] = Counter()
    pending = list(records)
    while pending:
        record = pending.pop()
        identity = (type(record), *record.identity())
        if identity in doomed:
            continue
        doomed[identity] = record
        if isinstance(record, ChannelRecord):
            pending += vhost.bindings_to.get(("channel", record.name), {}).values()
        elif isinstance(record, ExchangeRecord):
            pending += vhost.bindings_to.get(("exchange", record.name), {}).values()
            pending += vhost.bindings_from.get(record.name, {}).values()
        elif not record.owner and (source := vhost.exchanges.get(record.exchange)):
            unbound[source.name] += 1
            if source.declared and source.declared.auto_delete and not has_bindings(vhost, source.name, unbound):
                pending.append(source)
    return Change(remove=in_order(list(doomed.values()), reverse=True)) if doomed else None


def has_bindings(vhost: Vhost, exchange: str, unbound: Counter[str] | None = None) -> bool:
    """Whether the exchange has more bindings than `unbound` counts for it."""
    return vhost.binding_count(exchange) > (unbound[exchange] if unbound else 0)
