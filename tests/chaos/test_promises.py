"""The checks of offsets, groups, deadlines, changed copies and ticks each find what is planted in a history."""

import pytest

from tests.chaos import promises, report
from tests.chaos.checker import FAILURES, Accounting, Notes, check
from tests.chaos.history import History, MarkLog, ReaderLog, SenderLog, make_body
from tests.chaos.trial import Outcome
from tests.chaos.workload import GROUPED, GROUPS, HANG_EVERY, STAMPED, TICKS


@pytest.fixture
def findings(tmp_path):
    """Each mark is a fact, a time, a value, a sender and a number. All was sent and confirmed at time 1."""

    def find(*marks, finished=(), **notes):
        for sender in GROUPED, STAMPED:
            log = SenderLog(tmp_path, sender, clock=lambda: 1)
            log.sending(range(100))
            log.confirmed(range(100))
        for fact, moment, *mark in marks:
            MarkLog(tmp_path, fact, "r", clock=lambda moment=moment: moment).mark(*mark)
        for number, moment in finished:
            ReaderLog(tmp_path, "jobs", "r", lambda moment=moment: moment).delivered(make_body(GROUPED, number), False)
        promises.check(History(tmp_path).read(), Notes(**notes), verdict := Accounting())
        return [kind for kind in FAILURES for _ in getattr(verdict, kind)]

    return find


@pytest.mark.parametrize(("number", "found"), [(7, []), (8, ["reordered"])])
def test_an_offset_that_is_two_messages(findings, number, found):
    assert findings(("log.behind", 50, 3, 1, 7), ("log.live", 10, 3, 1, number)) == found


@pytest.mark.parametrize(("faults", "found"), [([(10.5, 11)], []), ([(1, 2)], ["doubled"])])
def test_a_cursor_that_goes_back_or_has_two_readers(findings, faults, found):
    assert findings(("log.live", 10, 3, 1, 7), ("log.live", 12, 3, 1, 7), faults=faults) == found


@pytest.mark.parametrize(
    ("number", "finished", "found"),
    [
        (1 + GROUPS, [(1, 11)], []),
        (2, [(1, 13)], []),
        (1 + GROUPS, [(1, 13)], ["reordered"]),
        (1 + GROUPS, [], ["reordered"]),
    ],
    ids=["in turn", "another group", "both at once", "passed over"],
)
def test_a_job_that_begins_out_of_turn(findings, number, finished, found):
    assert findings(("jobs", 10, 1, GROUPED, 1), ("jobs", 12, 1, GROUPED, number), finished=finished) == found


@pytest.mark.parametrize(
    ("again", "faults", "found"),
    [(11, [], []), (10.1, [], ["mistimed"]), (20, [], ["mistimed"]), (10.1, [(10, 11)], []), (20, [(11, 17)], [])],
)
def test_a_deadline_that_is_early_or_late(findings, again, faults, found):
    attempts = [("jobs", moment, attempt, GROUPED, HANG_EVERY) for attempt, moment in enumerate([10, again], 1)]
    assert findings(*attempts, finished=[(number, 2) for number in range(HANG_EVERY)], faults=faults) == found


@pytest.mark.parametrize(
    ("one", "other", "reloaded", "found"),
    [
        ((1, 1), (1, 1), 5, []),
        ((1, 1), (2, 2), 5, ["torn"]),
        ((2, 2), (2, 1), 5, ["torn"]),
        ((1, 1), (1, 1), 0.5, ["mistimed"] * 2),
    ],
    ids=["one version", "a version for each copy", "a stale module beside it", "after its reload"],
)
def test_copies_from_the_wrong_version(findings, one, other, reloaded, found):
    copies = {"changed": one, "changed.too": other}
    marks = [(name, 10, handler << 32 | beside, STAMPED, 0) for name, (handler, beside) in copies.items()]
    assert findings(*marks, reloads=[(2, reloaded)]) == found


@pytest.mark.parametrize(
    ("ticks", "seconds", "found"),
    [
        ([(250, 1), (500, 2), (750, 3)], 1, []),
        ([(250, 1), (750, 3)], 1, ["lost"]),
        ([(250, 1), (500, 2), (500, 2)], 1, ["doubled"]),
        ([(250, 1), (500, 2), (500, 3)], 1, ["doubled"]),
        ([(500, 2), (250, 1)], 1, ["reordered"]),
        ([(250, 1), (500, 2)], 20, ["miscounted"]),
        ([(number, number) for number in range(1, 30)], 1, ["miscounted"]),
    ],
)
def test_ticks_that_are_missed_or_repeated(findings, ticks, seconds, found):
    assert findings(*((TICKS, 10, due, 0, number) for due, number in ticks), scheduled=(0, seconds)) == found


def test_an_orphan_fails_the_run_and_so_does_an_idle_archive(tmp_path):
    verdict = check(History(tmp_path), [], Notes(orphans=["a/b.seg"]))
    assert report.problems({"single": Outcome(verdict, [], [], waited=10**6, archived=10)}) == [
        "single: 1 orphaned, such as a/b.seg",
        "single: only 10 of the 1,000,000 messages that waited were in the archive",
    ]
