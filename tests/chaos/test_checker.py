"""The checker finds each kind of fault that is planted in a history, and no other."""

import math

import pytest

from tests.chaos.checker import Fault, Finding, check
from tests.chaos.faults import DECKS, schedule
from tests.chaos.history import History, ReaderLog, SenderLog, make_body
from tests.chaos.workload import Channel

LIVE = Channel("c", readers=("native",))
KINDS = ("lost", "doubled", "redelivered", "reordered", "invented")


def new(*numbers):
    return [(make_body(0, number), False) for number in numbers]


def again(*numbers):
    return [(make_body(0, number), True) for number in numbers]


def findings(directory, channel, *readers):
    """Judge these deliveries, given that numbers 0 to 2 were confirmed and 3 was sent but not confirmed."""
    sender = SenderLog(directory, 0)
    sender.sending(range(4))
    sender.confirmed(range(3))
    for index, deliveries in enumerate(readers):
        log = ReaderLog(directory, channel.name, index)
        for delivery in deliveries:
            log.delivered(*delivery)
    verdict = check(History(directory).read(), [channel])
    found = {kind: [each.number for each in getattr(verdict, kind)] for kind in KINDS if getattr(verdict, kind)}
    assert bool(verdict.problems) == bool(found.keys() - {"redelivered"})
    return found


@pytest.mark.parametrize(
    ("readers", "expected"),
    [
        ([new(0, 1, 2)], {}),
        ([new(1, 2), new(0, 3)], {}),
        ([new(3, 0, 1, 2)], {}),
        ([new(1, 2) + again(0)], {}),
        ([new(0, 2, 3)], {"lost": [1]}),
        ([new(0, 1)], {"lost": [2]}),
        ([], {"lost": [0, 1, 2]}),
        ([new(0, 1, 2, 1)], {"doubled": [1]}),
        ([new(0, 1, 2, 3), new(3)], {"doubled": [3]}),
        ([new(0, 1, 2) + again(1)], {"redelivered": [1]}),
        ([again(1), new(0, 1, 2)], {"redelivered": [1]}),
        ([new(0, 2, 1)], {"reordered": [1]}),
        ([new(0, 1, 2, 4)], {"invented": [4]}),
        ([[*new(0, 1), (make_body(0, 2)[:-1] + b"?", False)]], {"lost": [2], "invented": [0]}),
    ],
)
def test_each_planted_fault_is_found(tmp_path, readers, expected):
    assert findings(tmp_path, LIVE, *readers) == expected


def test_in_a_channel_that_nobody_had_read_any_second_copy_is_a_double(tmp_path):
    assert findings(tmp_path, Channel("c"), new(0, 1, 2) + again(1)) == {"doubled": [1]}


def test_a_message_on_a_channel_that_it_was_not_meant_for_is_invented(tmp_path):
    assert findings(tmp_path, Channel("c", every=2), new(0, 1, 2)) == {"invented": [1]}


@pytest.mark.parametrize(
    ("arrivals", "seconds"),
    [({0: 2, 1: 13}, 3), ({0: 30, 1: 13}, 20), ({0: 2, 1: 26}, 16), ({0: 2}, math.inf), ({1: 13}, math.inf)],
)
def test_recovery_needs_both_what_was_held_and_something_new(tmp_path, arrivals, seconds):
    sender = SenderLog(tmp_path, 0, clock=iter([1, 1, 11, 12]).__next__)
    for numbers in range(1), range(1, 2):
        sender.sending(numbers)
        sender.confirmed(numbers)
    reader = ReaderLog(tmp_path, "c", 0, clock=iter(arrivals.values()).__next__)
    for number in arrivals:
        reader.delivered(make_body(0, number), redelivered=True)
    fault = Fault("kill", began=5, ended=10)
    verdict = check(History(tmp_path).read(), [LIVE], [fault])
    assert verdict.recoveries == [(fault, seconds)]
    assert any("to come back" in problem for problem in verdict.problems) == (seconds > 15)
    assert verdict.lost == [Finding("c", 0, number) for number in {0, 1} - arrivals.keys()]


@pytest.mark.parametrize("topology", DECKS)
def test_a_seed_fixes_a_schedule_that_has_every_kind_of_fault(topology):
    def drawn(seed):
        return [(fault, rng.random()) for fault, rng in schedule(topology, 70, seed)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert {fault for fault, _ in drawn(1)} == DECKS[topology].keys()
