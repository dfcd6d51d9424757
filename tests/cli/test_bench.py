"""`redmq bench`, and the check that every benchmark relies on."""

import pytest

from redmq_server.cli.load.job import Arrivals, Job, RunFailed

JOB = Job(channels=("only",), count=5, first=10)


def arrivals_of(bodies):
    arrivals = Arrivals(JOB)
    for body in bodies:
        arrivals.add(body)
    return arrivals


def test_bench_measures_and_leaves_nothing_behind(redmq, client):
    figures = redmq.json("bench", "--seconds", "0.02", "--rounds", "1")
    assert list(figures) == ["stream_rate", "single_rate", "latency_p50_ms", "latency_p99_ms"]
    assert all(figure["median"] > 0 for figure in figures.values())
    assert not [each for each in client.channels() + client.exchanges() if each["name"].startswith("redmq.bench.")]


def test_the_check_accepts_any_order():
    assert arrivals_of(reversed(list(JOB.bodies()))).check() == {}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda bodies: bodies[1:],
        lambda bodies: [*bodies, bodies[0]],
        lambda bodies: [bodies[1], *bodies[1:]],
        lambda bodies: [bodies[0][:-1], *bodies[1:]],
    ],
    ids=["lost", "doubled", "one lost and one doubled", "cut short"],
)
def test_the_check_catches_a_spoilt_run(spoil):
    with pytest.raises(RunFailed):
        arrivals_of(spoil(list(JOB.bodies()))).check()
