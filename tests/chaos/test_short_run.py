"""The whole harness, small. How long recovery takes is judged only by `make chaos`, on a quiet machine."""

from tests.chaos.history import make_body
from tests.chaos.trial import Plan, run_trial

VAULT = "redmq:channel:{/:vault}"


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
        assert [finding.channel for finding in found if finding.channel != "brief"] == ["vault"]
    assert verdict.miscounted
