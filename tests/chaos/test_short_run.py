"""The whole harness, small. How long recovery takes is judged only by `make chaos`, on a quiet machine."""

import pytest

from tests.chaos.faults import DECKS, schedule
from tests.chaos.trial import Trial

VAULT = "redmq:channel:{/:vault}"
QUICK = ("cut_redis_mid_reply", "kill_broker", "kill_redis", "cut_clients_mid_reply", "kill_reader", "pause_broker")


def assert_nothing_went_wrong(trial, faults):
    verdict = trial.verdict()
    assert trial.mishaps == []
    assert (verdict.lost, verdict.doubled, verdict.reordered, verdict.invented) == ([], [], [], [])
    assert len(verdict.recoveries) == faults and verdict.confirmed >= 3000


def test_nothing_is_lost_through_kills_pauses_and_cuts(tmp_path):
    trial = Trial(tmp_path, "single", schedule("single", len(QUICK), 1, QUICK), 3000, 2000, 1).run()
    assert_nothing_went_wrong(trial, len(QUICK))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("topology", DECKS)
def test_nothing_is_lost_through_each_kind_of_fault(tmp_path, topology):
    kinds = [fault.__name__ for fault in DECKS[topology]]
    trial = Trial(tmp_path, topology, schedule(topology, len(kinds), 1, kinds), 3000, 1000, 1).run()
    assert_nothing_went_wrong(trial, len(kinds))


def test_damage_done_in_redis_behind_the_brokers_back_is_caught(tmp_path):
    def tamper(rig):
        with rig.client() as client:
            client.send(b"from no sender", "vault")
        with rig.redis.client() as redis:
            redis.lpop(VAULT)
            redis.rpush(VAULT, redis.lindex(VAULT, 1))
            redis.lmove(VAULT, VAULT, "LEFT", "RIGHT")

    verdict = Trial(tmp_path, "single", [], 3000, 6000, 1).run(before_drain=tamper).verdict()
    for found in verdict.lost, verdict.doubled, verdict.reordered, verdict.invented:
        assert [finding.channel for finding in found] == ["vault"]
    assert len(verdict.problems) == 4
