"""Figures with their rates, and on request their samples, in the shapes of RabbitMQ's API."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from redmq_client.protocol.errors import Invalid
from redmq_server.model.history import KEPT_SECONDS, SAMPLE_SECONDS, Past, Trend

Seconds = Annotated[int, Meta(ge=0)]

MAX_SAMPLES = 100_000
UTILISATION_SAMPLES = 6

# From the API's names to those of model/history.py.
LENGTHS = {"messages": "messages", "messages_ready": "ready", "messages_unacknowledged": "in_flight"}
LEAVING = {
    "deliver": "delivered",
    "deliver_get": "delivered",
    "ack": "acked",
    "dead_letter": "dead_lettered",
    "drop": "dropped",
}
OF_CHANNELS = {"publish": "received", **LEAVING}
OF_EXCHANGES = {"publish_in": "sends", "publish_out": "copies"}
OF_BROKERS = {
    "publish": "sent",
    "confirm": "confirmed",
    "refuse": "refused",
    "unroutable": "unroutable",
    "return_unroutable": "unroutable_returned",
    "drop_unroutable": "unroutable_kept",
    "redeliver": "returned",
    "reject": "rejected",
    **LEAVING,
}


class Sampling(Struct):
    """How far back samples should go, and how far apart they should be. It takes both to get any."""

    msg_rates_age: Seconds = 0
    msg_rates_incr: Seconds = 0
    lengths_age: Seconds = 0
    lengths_incr: Seconds = 0

    @property
    def seconds(self) -> int:
        """How much of the history an answer needs."""
        return min(max(self.msg_rates_age, self.lengths_age, SAMPLE_SECONDS), KEPT_SECONDS)


class Rates:
    """For one request."""

    def __init__(self, past: Past, sampling: Sampling) -> None:
        self.past = past
        self._count_times = self._times(sampling.msg_rates_age, sampling.msg_rates_incr)
        self._length_times = self._times(sampling.lengths_age, sampling.lengths_incr)
        self._samples = 0

    def counts(self, trend: Trend, names: Mapping[str, str]) -> dict[str, Any]:
        """A count falls only if a failover takes some of it back, which is no rate."""
        row: dict[str, Any] = {}
        for name, figure in names.items():
            details = self._details(trend, figure, max(0.0, trend.rate(figure)), self._count_times)
            row |= {name: trend.now[figure], f"{name}_details": details}
        return row

    def lengths(self, trend: Trend) -> dict[str, Any]:
        return {
            f"{name}_details": self._details(trend, figure, trend.rate(figure), self._length_times)
            for name, figure in LENGTHS.items()
        }

    def _times(self, age: int, step: int) -> list[float]:
        """Multiples of the step, so that a chart that is drawn again keeps its points. Gaps have none."""
        if not (age and step):
            return []
        step, now = max(step, SAMPLE_SECONDS), int(self.past.now)
        last = now - now % step
        times = reversed(range(last, last - min(age, KEPT_SECONDS) - 1, -step))
        return [time for time in times if not any(start < time <= end for start, end in self.past.gaps)]

    def _details(self, trend: Trend, figure: str, rate: float, times: list[float]) -> dict[str, Any]:
        details: dict[str, Any] = {"rate": round(rate, 1)}
        if not times:
            return details
        self._samples += len(times)
        if self._samples > MAX_SAMPLES:
            raise Invalid(f"the answer would have over {MAX_SAMPLES} samples; ask for a smaller page, or for fewer")
        values = [max(0, round(value)) for value in trend.at(figure, times)]
        samples = [{"sample": value, "timestamp": 1000 * time} for time, value in zip(times, values, strict=True)]
        average_rate = (values[-1] - values[0]) / (times[-1] - times[0]) if len(times) > 1 else 0.0
        return details | {"samples": samples[::-1], "avg": sum(values) / len(values), "avg_rate": average_rate}


def utilisation(trend: Trend, readers: int) -> float:
    """The share of a channel's latest samples in which no message waited, so that its readers kept up."""
    if not readers:
        return 0.0
    times = [trend.time - SAMPLE_SECONDS * back for back in reversed(range(UTILISATION_SAMPLES))]
    return round(sum(ready < 1 for ready in trend.at("ready", times)) / len(times), 2)
