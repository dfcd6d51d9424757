"""As much of a message's path as one user may see."""

from msgspec.structs import replace

from redmq_server.auth.permissions import Permissions
from redmq_server.routing.explain import Bound, Explanation, Hop


def visible_part(explanation: Explanation, permissions: Permissions) -> Explanation:
    """It shows bindings, so it needs read permission for each exchange on the path."""
    for hop in explanation.hops:
        permissions.require_look(hop.exchange)
    if permissions.sees_everything:
        return explanation
    hops = [_visible_hop(hop, permissions) for hop in explanation.hops]
    destinations = [each for each in explanation.destinations if permissions.sees(each.name)]
    return replace(explanation, hops=hops, destinations=destinations)


def _visible_hop(hop: Hop, permissions: Permissions) -> Hop:
    def sees(binding: Bound | None) -> bool:
        return binding is None or permissions.sees_binding(hop.exchange, binding.key, binding.destination)

    misses = [miss for miss in hop.misses if sees(miss.binding)]
    return replace(hop, matched=[binding for binding in hop.matched if sees(binding)], misses=misses)
