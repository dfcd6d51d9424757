"""Families of samples, and Prometheus's text for them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from redmq_server.protocols.http.http import Response
from redmq_server.protocols.rabbitmq.pacing import paced

if TYPE_CHECKING:
    from prometheus_client import Metric

Kind = Literal["gauge", "counter"]
Samples = list[tuple[dict[str, str], float]]


class Family(NamedTuple):
    """A counter's `name` lacks the `_total` that its samples get."""

    kind: Kind
    name: str
    about: str
    samples: Samples

    def under(self, prefix: str) -> "Family":
        return self._replace(name=f"{prefix}_{self.name}")

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import Metric

        metric = Metric(self.name, self.about, self.kind)
        for labels, value in self.samples:
            metric.add_sample(self.name + ("_total" if self.kind == "counter" else ""), labels, value)
        yield metric


async def exposition(families: Iterable[Family]) -> Response:
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

    parts = [generate_latest(family) async for family in paced(families)]
    return Response(200, [b"".join(parts)], {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
