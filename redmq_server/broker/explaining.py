"""What would become of a send. It takes the steps that a real one does, up to the commit."""

import math

from msgspec.structs import replace

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import Full, RedMQError, Unroutable
from redmq_server.auth.permissions import Permissions
from redmq_server.auth.tags import sees_all
from redmq_server.broker.catalog import Catalog, ChannelStatus
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.publish.batch import Batch, Numbering
from redmq_server.broker.publish.new_sends import NewSends
from redmq_server.broker.publish.parts import next_part
from redmq_server.broker.publish.routing import accept
from redmq_server.broker.publish.staging import outcome_of
from redmq_server.model.limits import Limits
from redmq_server.model.sending import Route, SendMode
from redmq_server.routing.explain import Bound, Explanation, Hop, Reached
from redmq_server.routing.table import NATIVE_EXCHANGES
from redmq_server.store.results import Unstored


async def explain(
    send: Send, permissions: Permissions, limits: Limits, catalog: Catalog, capacity: Capacity
) -> Explanation:
    """Raises what would refuse the send before it is routed. Any later refusal is the explanation's `error`."""
    vhost = catalog.vhost
    batch = NewSends(vhost, permissions, limits, [send], Numbering(b"", 0), SendMode.CONFIRMED, lambda _: None)
    if refusals := batch.validate():
        raise refusals[0]
    found, explanation = await vhost.router.trace(batch.sends[0], permissions.user)
    batch.found = [found]
    try:
        if explanation.error is None:
            await _rehearse(batch, catalog, capacity)
    except Unroutable:
        pass
    except RedMQError as error:
        stored = error.stored if isinstance(error, Full) else ()
        reached = [each for each in explanation.destinations if each.kind == "channel" and each.name in stored]
        explanation = replace(explanation, destinations=reached, error=str(error), code=error.code)
    return visible_part(explanation, permissions)


async def _rehearse(batch: Batch, catalog: Catalog, capacity: Capacity) -> None:
    """Raise the outcome that the routed send would have, if that is an error."""
    vhost = batch.vhost
    if missing := accept(batch):
        vhost.require_room(missing)
        batch.routes = [each for each in batch.found if isinstance(each, Route)]
    next_part(batch, math.inf, capacity, may_wait=False)
    if isinstance(refusal := batch.decided.get(0), RedMQError):
        raise refusal
    [route] = batch.routes or []
    targets = {target.name: target for target in route.targets if not target.live and target.name in vhost.channels}
    limited = [vhost.channels[name] for name in targets if vhost.options(vhost.channels[name]).refuses]
    full = {
        status.record.name: Unstored.FULL
        for status in await catalog.status(limited)
        if _lacks_room(status, len((batch.copy_for(0, targets[status.record.name]) or batch.sends[0]).body))
    }
    if full and isinstance(outcome := outcome_of(route, full, ()), RedMQError):
        raise outcome


def _lacks_room(status: ChannelStatus, size: int) -> bool:
    """The test of lua/limits.lua."""
    options, stats = status.options, status.stats
    too_many = options.max_length is not None and stats.ready + stats.delayed + 1 > options.max_length
    return too_many or (options.max_bytes is not None and stats.bytes + size > options.max_bytes)


def visible_part(explanation: Explanation, permissions: Permissions) -> Explanation:
    """It shows bindings, so it needs read permission for each exchange on the path."""
    for hop in explanation.hops:
        permissions.require_look(hop.exchange)
        if hop.exchange in NATIVE_EXCHANGES and hop.handler != hop.exchange:
            permissions.require("read", hop.exchange, "exchange")
    destinations = [_visible_copy(each, permissions) for each in explanation.destinations]
    # A traceback shows the plugin's source.
    traceback = explanation.traceback if sees_all(permissions.vhost.users.get(permissions.user)) else None
    if permissions.sees_everything:
        return replace(explanation, destinations=destinations, traceback=traceback)
    hops = [_visible_hop(hop, permissions) for hop in explanation.hops]
    destinations = [each for each in destinations if permissions.sees(each.name)]
    return replace(explanation, hops=hops, destinations=destinations, traceback=traceback)


def _visible_copy(place: Reached, permissions: Permissions) -> Reached:
    """What a handler adds for one destination is no business of those who cannot read there."""
    if place.message is None or permissions.may_use("read", place.name):
        return place
    return replace(place, message=replace(place.message, body=None, headers=None))


def _visible_hop(hop: Hop, permissions: Permissions) -> Hop:
    def sees(binding: Bound | None) -> bool:
        return binding is None or permissions.sees_binding(hop.exchange, binding.key, binding.destination)

    misses = [miss for miss in hop.misses if sees(miss.binding)]
    return replace(hop, matched=[binding for binding in hop.matched if sees(binding)], misses=misses)
