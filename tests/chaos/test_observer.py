"""Which evictions count as false."""

from types import SimpleNamespace

import pytest

from tests.chaos.observer import EVICTED, Observer


class Broker:
    log = ""


@pytest.mark.parametrize(("faults_since_its_pause", "false"), [(0, 0), (1, 0), (2, 1)])
def test_an_eviction_is_false_unless_that_broker_had_just_been_away(tmp_path, faults_since_its_pause, false):
    paused, other = brokers = [Broker(), Broker()]
    observer = Observer(SimpleNamespace(directory=tmp_path, topology="single", brokers=brokers))
    observer.excuse(paused)
    for _ in range(faults_since_its_pause):
        assert observer.count_evictions() == (0, 0)
    paused.log = other.log = EVICTED
    assert observer.count_evictions() == (2, 1 + false)
    paused.log += EVICTED
    assert observer.count_evictions() == (1, 1)
