"""A broker's state in fixed words, which anyone may see. The broker's own sentences name addresses and channels."""

from redmq_server.broker import Gateway
from redmq_server.protocols.http.http import Response, text_response

REDIS_AWAY = "redis_away"
CAUSES = {"the broker is not serving": "not_serving", "Redis is not answering": REDIS_AWAY}


def cause(broker: Gateway) -> str | None:
    """Why the broker is not ready, if it is not."""
    if not (reason := broker.not_ready):
        return None
    return CAUSES.get(reason, "emptied_redis" if reason == broker.alarms.get("emptied_redis") else "unsafe_redis")


def readyz(broker: Gateway) -> Response:
    if found := cause(broker):
        return text_response(f"not ready: {found}", 503)
    return text_response(f"ready, with alarms: {', '.join(sorted(broker.alarms))}" if broker.alarms else "ready")
