"""The checker finds each kind of fault that is planted in a history, and no other."""

import math

import pytest

from tests.chaos import report
from tests.chaos.checker import FAILURES, Accounting, Notes, check
from tests.chaos.faults import DECKS, schedule
from tests.chaos.history import History, ReaderLog, SenderLog, make_body
from tests.chaos.recovery import Recovery
from tests.chaos.trial import Fault, Outcome
from tests.chaos.workload import DAY, SHORT_TTL, VARIED, Channel, Terms, terms

TRANSACTIONS = 3
LIVE = Channel("c", (0,), readers=("native",))
BACKLOG = Channel("c", (0,))
CAPPED = Channel("c", (0,), options={"dead_letter": False})
GOVERNED = Channel("c", (0,), dead_letters=("left", "right"), has_policy=True)
RANKED = Channel("c", (VARIED,), dead_letters=("dead",))


def new(*numbers, sender=0):
    return [(make_body(sender, number), False) for number in numbers]


def again(*numbers):
    return [(make_body(0, number), True) for number in numbers]


def counts(received, acked, dropped=0, dead_lettered=0):
    return Notes({"c": {"received": received, "acked": acked, "dropped": dropped, "dead_lettered": dead_lettered}})


class Scene:
    """A history that a test writes. Sends are at time 1."""

    def __init__(self, directory):
        self._directory = directory

    def send(self, sender=0, count=4, confirmed=(0, 1, 2), on_repeat=()):
        log = SenderLog(self._directory, sender, clock=lambda: 1)
        log.sending(range(count))
        for number in confirmed:
            log.confirmed(range(number, number + 1), on_repeat=number in on_repeat)
        return log

    def deliver(self, deliveries, channel="c", reader="r", at=10):
        log = ReaderLog(self._directory, channel, reader, clock=lambda: at)
        for delivery in deliveries:
            log.delivered(*delivery)

    def findings(self, *channels, notes=None):
        self.verdict = verdict = check(History(self._directory).read(), channels, notes or Notes())
        found = {kind: [getattr(each, "number", each) for each in getattr(verdict, kind)] for kind in FAILURES}
        found = {kind: each for kind, each in found.items() if each}
        assert len(verdict.problems) >= len(found) and bool(verdict.problems) == bool(found)
        return found


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def varied(after=-1, **wanted):
    """The next number of the varied sender that has just these terms."""
    return next(number for number in range(after + 1, 1000) if terms(VARIED, number) == Terms(**wanted))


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
        ([new(0, 2, 1)], {"reordered": [1]}),
        ([new(0, 1, 2, 4)], {"invented": [4]}),
        ([new(0, 1, 2) + new(0, sender=1)], {"invented": [0]}),
        ([[*new(0, 1), (make_body(0, 2)[:-1] + b"?", False)]], {"lost": [2], "invented": [0]}),
    ],
)
def test_each_planted_fault_is_found(scene, readers, expected):
    scene.send()
    for reader, deliveries in enumerate(readers):
        scene.deliver(deliveries, reader=reader)
    assert scene.findings(LIVE) == expected


@pytest.mark.parametrize("readers", [[new(0, 1, 2) + again(1)], [again(1), new(0, 1, 2)]])
def test_a_marked_repeat_is_only_counted(scene, readers):
    scene.send()
    for reader, deliveries in enumerate(readers):
        scene.deliver(deliveries, reader=reader)
    assert (scene.findings(LIVE), scene.verdict.redelivered) == ({}, 1)


def test_in_a_backlog_any_second_copy_is_a_double(scene):
    scene.send()
    scene.deliver(new(0, 1, 2) + again(1))
    assert scene.findings(BACKLOG) == {"doubled": [1]}


def test_a_message_on_a_channel_that_it_was_not_meant_for_is_invented(scene):
    scene.send()
    scene.deliver(new(0, 1, 2))
    assert scene.findings(Channel("c", (0,), every=2)) == {"invented": [1]}


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (new(1), new(2), {}),
        (new(1), [], {"lost": [2]}),
        (new(1, 2) + again(2), [], {"doubled": [2]}),
        (new(1, 2), new(1), {"doubled": [1]}),
        (new(1, 2), new(9), {"invented": [9]}),
    ],
)
def test_a_dead_letter_is_in_exactly_one_place(scene, left, right, expected):
    scene.send()
    scene.deliver(new(0))
    scene.deliver(left, "left")
    scene.deliver(right, "right")
    assert scene.findings(GOVERNED) == expected


@pytest.mark.parametrize(("ttl", "is_fine"), [(SHORT_TTL, True), (DAY, False), (None, False)])
def test_only_a_message_whose_ttl_has_ended_may_expire(scene, ttl, is_fine):
    number = varied(ttl=ttl)
    scene.send(VARIED, number + 1, [number])
    scene.deliver(new(number, sender=VARIED), "dead")
    assert scene.findings(RANKED) == ({} if is_fine else {"lost": [number], "invented": [number]})


@pytest.mark.parametrize(
    ("wanted", "arrived", "drain_began", "clock_steps", "is_fine"),
    [
        ({"delay": 1.0}, 2.1, 0, [], True),
        ({"delay": 1.0}, 1.5, 0, [], False),
        ({"delay": 1.0}, 1.5, 0, [(1.2, 3)], True),
        ({"delay": 1.0}, 1.5, 0, [(0, 0.5), (2, 3)], False),
        ({"ttl": SHORT_TTL}, 9, 1.4, [], True),
        ({"ttl": SHORT_TTL}, 9, 2, [], False),
        ({"ttl": SHORT_TTL, "delay": 1.0}, 9, 2, [], True),
    ],
)
def test_delays_and_ttls_hold_while_the_clocks_are_right(scene, wanted, arrived, drain_began, clock_steps, is_fine):
    number = varied(**wanted)
    scene.send(VARIED, number + 1, [number])
    scene.deliver(new(number, sender=VARIED), at=arrived)
    notes = Notes(drains={"r": drain_began}, clock_steps=clock_steps)
    assert scene.findings(RANKED, notes=notes) == ({} if is_fine else {"mistimed": [number]})


@pytest.mark.parametrize(
    ("earlier", "later", "later_came_first", "drain_began", "is_fine"),
    [
        ({"priority": 0}, {"priority": 2}, True, 5, True),
        ({"priority": 0}, {"priority": 2}, False, 5, False),
        ({"priority": 0}, {"priority": 2}, False, 0, True),
        ({"priority": 2}, {"priority": 0}, True, 0, False),
        ({"priority": 1}, {"priority": 1}, True, 0, False),
        ({"priority": 1, "delay": 0.2}, {"priority": 1}, True, 0, True),
    ],
)
def test_a_backlog_comes_by_priority_and_then_in_order(scene, earlier, later, later_came_first, drain_began, is_fine):
    numbers = [first := varied(**earlier), varied(first, **later)]
    scene.send(VARIED, numbers[1] + 1, numbers)
    numbers.sort(reverse=later_came_first)
    scene.deliver(new(*numbers, sender=VARIED))
    assert scene.findings(RANKED, notes=Notes(drains={"r": drain_began})) == (
        {} if is_fine else {"reordered": numbers[1:]}
    )


def test_a_send_that_was_repeated_with_its_dedupe_key_may_come_late_but_not_twice(scene):
    numbers = [first := varied(), varied(first)]
    scene.send(VARIED, numbers[1] + 1, numbers, on_repeat=[first])
    scene.deliver(new(*reversed(numbers), sender=VARIED))
    assert scene.findings(RANKED) == {}
    scene.deliver(new(first, sender=VARIED))
    assert scene.findings(RANKED) == {"doubled": [first]}


@pytest.mark.parametrize(
    ("here", "there", "one_redis", "expected"),
    [
        ([], [], True, {}),
        ([0, 1], [0, 1], True, {}),
        ([0], [0], True, {"torn": [0]}),
        ([0, 1], [], True, {"torn": [0]}),
        ([0, 1], [], False, {}),
    ],
)
def test_an_unconfirmed_transaction_is_all_or_nothing_on_one_redis(scene, here, there, one_redis, expected):
    scene.send(TRANSACTIONS, 2, confirmed=[])
    scene.deliver(new(*here, sender=TRANSACTIONS))
    scene.deliver(new(*there, sender=TRANSACTIONS), "d")
    channels = [Channel(name, (TRANSACTIONS,)) for name in "cd"]
    assert scene.findings(*channels, notes=Notes(one_redis=one_redis)) == expected


@pytest.mark.parametrize(("counted", "expected"), [(2, {}), (1, {"lost": [2]}), (None, {"lost": [1, 2]})])
def test_a_delete_excuses_only_as_many_as_it_counted(scene, counted, expected):
    log = scene.send()
    if counted:
        log.deleted(range(4), counted)
    scene.deliver(new(0))
    assert (scene.findings(BACKLOG), scene.verdict.dropped) == (expected, counted or 0)


@pytest.mark.parametrize(
    ("channel", "delivered", "notes", "expected"),
    [
        (CAPPED, [2], counts(3, 1, dropped=2), {}),
        (CAPPED, [2], counts(2, 1, dropped=1), {"lost": [1]}),
        (CAPPED, [2], counts(5, 1, dropped=4), {"miscounted": ["c received 5 of 4 sent"]}),
        (CAPPED, [2], counts(3, 1, dropped=3), {"miscounted": ["c received 3, but 4 left it"]}),
        (LIVE, [0, 1, 2], counts(4, 4), {"miscounted": ["c received 4, but 3 were found and 0 dropped"]}),
        (LIVE, [1, 2], counts(3, 2, dropped=1), {"lost": [0], "miscounted": ["c dropped 1 unasked"]}),
    ],
)
def test_drops_must_be_asked_for_and_counted(scene, channel, delivered, notes, expected):
    scene.send()
    scene.deliver(new(*delivered))
    assert scene.findings(channel, notes=notes) == expected


@pytest.mark.parametrize(
    ("arrivals", "seconds"),
    [({0: 2, 1: 13}, 3), ({0: 30, 1: 13}, 20), ({0: 2, 1: 26}, 16), ({0: 2}, math.inf), ({1: 13}, math.inf)],
)
def test_recovery_needs_both_what_was_held_and_something_new(scene, tmp_path, arrivals, seconds):
    sender = SenderLog(tmp_path, 0, clock=iter([1, 1, 11, 12]).__next__)
    for numbers in range(1), range(1, 2):
        sender.sending(numbers)
        sender.confirmed(numbers)
    for number, moment in arrivals.items():
        scene.deliver(again(number), at=moment)
    assert Recovery(History(tmp_path).read(), [LIVE]).seconds_after(10) == seconds


@pytest.mark.parametrize(
    ("recovery", "returned", "problem"), [(15, 5, None), (16, 5, "16.0 s to come back"), (15, 6, "6.0 s to return")]
)
def test_a_slow_recovery_or_return_fails_the_run(recovery, returned, problem):
    problems = report.problems({"single": Outcome(Accounting(), [Fault("kill", recovery, 0, 0)], [], [returned])})
    assert [problem in each for each in problems] == ([True] if problem else [])


@pytest.mark.parametrize("topology", DECKS)
def test_a_seed_fixes_a_schedule_that_has_every_kind_of_fault(topology):
    def drawn(seed):
        return [(fault, rng.random()) for fault, rng in schedule(topology, 70, seed)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert {fault for fault, _ in drawn(1)} == DECKS[topology].keys()
