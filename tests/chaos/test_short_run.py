"""The whole harness, small. How long recovery takes is judged only by `make chaos`, on a quiet machine."""

import pytest

from tests.chaos.faults import DECKS
from tests.chaos.history import make_body
from tests.chaos.trial import Plan, run_trial

VAULT = "redmq:channel:{/:vault}"
LOG = "redmq:stream:{/:log}"
QUICK = ("cut_clients_mid_reply", "kill_broker_in_a_move", "reload_plugins", "cut_power", "kill_reader", "kill_redis")


@pytest.fixture
def assert_nothing_goes_wrong(in_sandbox, tmp_path):
    def run(topology, *kinds):
        outcome = in_sandbox(run_trial, Plan(tmp_path, topology, len(kinds), 2000, 500, only=kinds))
        assert outcome.mishaps + outcome.verdict.problems == []
        assert len(outcome.faults) == len(kinds) and outcome.verdict.confirmed >= 2000

    return run


def test_nothing_is_lost_through_kills_and_cuts(assert_nothing_goes_wrong):
    assert_nothing_goes_wrong("private", *QUICK)


def test_nothing_is_lost_when_a_partition_strands_the_primary(assert_nothing_goes_wrong):
    assert_nothing_goes_wrong("sentinel", "strand_primary")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("topology", DECKS)
def test_nothing_is_lost_through_each_kind_of_fault(assert_nothing_goes_wrong, topology):
    assert_nothing_goes_wrong(topology, *(fault.__name__ for fault in DECKS[topology]))


def tamper(rig):
    with rig.client() as client:
        client.send(b"from no sender", "vault")
    with rig.redis.client() as redis:
        stored = redis.lrange(VAULT, 0, -1)
        first, second, third = (next(each for each in stored if make_body(0, number) in each) for number in range(3))
        redis.lrem(VAULT, 1, first)
        redis.lrem(VAULT, 1, second)
        redis.rpush(VAULT, second, third)


def test_damage_done_in_redis_behind_the_brokers_back_is_caught(in_sandbox, tmp_path):
    verdict = in_sandbox(run_trial, Plan(tmp_path, "single", 0, 500, 1000), tamper).verdict
    for found in verdict.lost, verdict.doubled, verdict.reordered, verdict.invented:
        assert [finding.channel for finding in found] == ["vault"]
    assert verdict.miscounted


def tamper_with_the_archive_and_the_stream(rig):
    (rig.archive / "stray").mkdir(parents=True)
    (rig.archive / "stray" / "file").touch()
    with rig.redis.client() as redis:
        [(entry, _)] = redis.xrevrange(LOG, count=1)
        redis.xdel(LOG, entry)
        redis.xadd(LOG, {"element": redis.xrange(LOG, count=1)[0][1][b"element"]}, entry + b"0")


@pytest.mark.slow
def test_an_orphan_and_a_changed_stream_are_caught(in_sandbox, tmp_path):
    verdict = in_sandbox(
        run_trial, Plan(tmp_path, "single", 0, 500, 1000), tamper_with_the_archive_and_the_stream
    ).verdict
    assert verdict.orphaned == ["stray/file"]
    for found in verdict.lost, verdict.doubled:
        assert "log.behind" in [finding.channel for finding in found]
