"""Nothing that a durable run has confirmed is lost, however the network is split."""

import time

import pytest

from tests.store.links import DrivenLink, Writer, list_key
from tests.store.network import BROKER, Network
from tests.support.redis import Cluster, SentinelGroup, wait_for_redis

# Longer than the supervisors of these groups take to notice a failure and to carry out a failover.
FAILOVER_SECONDS = 9


class Shard:
    """A primary, its two replicas and whoever would replace it."""

    def __init__(self, group):
        self.group = group
        if isinstance(group, Cluster):
            self.primary = group.owner(group.slot(list_key("a")))
        else:
            self.primary = group.primary()
        self.a, self.b = group.replicas_of(self.primary)
        everyone = [*group.servers, *getattr(group, "sentinels", ())]
        self.supervisors = [each for each in everyone if each not in (self.primary, self.a, self.b)]

    def assert_b_is_not_promoted(self):
        deadline = time.monotonic() + FAILOVER_SECONDS
        wait_for_redis(lambda: self.b.is_primary() or time.monotonic() > deadline, "a failover, if there is one")
        assert not self.b.is_primary()


@pytest.fixture
def network():
    with Network() as network:
        yield network


@pytest.fixture
def detection_ms():
    return 2000


@pytest.fixture(params=["sentinel", pytest.param("cluster", marks=pytest.mark.slow)])
def shard(request, network, tmp_path, detection_ms):
    if request.param == "sentinel":
        group = SentinelGroup(tmp_path, down_after_ms=detection_ms)
    else:
        group = Cluster(tmp_path, replicas=2, node_timeout_ms=detection_ms)
    with network.join(group):
        yield Shard(group)


# As with the default timeouts, the link gives up on the far replica well before the supervisors miss the primary.
@pytest.mark.parametrize("detection_ms", [8000])
@pytest.mark.parametrize("broker", ["both sides", pytest.param("the primary's side", marks=pytest.mark.slow)])
def test_a_primary_cut_off_with_one_replica_confirms_nothing(network, shard, broker):
    with DrivenLink(shard.group.url) as link, Writer(link, "a") as writer:
        near, far = [shard.primary, shard.a], [shard.b, *shard.supervisors]
        network.split((near if broker == "both sides" else [*near, BROKER], far))
        if broker != "both sides":
            # The test cannot ask the far side either.
            wait_for_redis(lambda: "MASTER MODE enabled" in shard.b.log or "election won" in shard.b.log, "a failover")
            network.split((near, far))
        wait_for_redis(shard.b.is_primary, "a failover")
        writer.advance()
    writer.assert_intact(shard.b)


@pytest.mark.slow
@pytest.mark.parametrize("company", [0, 1], ids=["alone", "with a supervisor"])
def test_a_replica_that_was_left_behind_is_not_promoted_when_the_split_moves(network, shard, company):
    away = [shard.b, *shard.supervisors[len(shard.supervisors) - company :]]
    rest = [each for each in shard.supervisors if each not in away]
    with DrivenLink(shard.group.url) as link, Writer(link, "a") as writer:
        network.split((away, [shard.primary, shard.a, BROKER, *rest]))
        writer.advance()
        network.split(([shard.primary, shard.a], [*away, *rest]), ([BROKER], away[1:]))
        shard.assert_b_is_not_promoted()
        network.heal()
        writer.advance()
        shard.group.settle()
    writer.assert_intact(shard.group)


@pytest.mark.slow
def test_a_replica_cut_off_from_its_primary_alone_is_passed_over(network, shard):
    with DrivenLink(shard.group.url) as link, Writer(link, "a") as writer:
        network.split(([shard.b], [shard.primary]))
        writer.advance()
        shard.primary.kill()
        wait_for_redis(shard.a.is_primary, "a failover")
        writer.advance()
    writer.assert_intact(shard.a)
