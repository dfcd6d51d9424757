"""A real broker beside a simple model of one channel, through random sequences of operations."""

import itertools
import uuid
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from redmq_client import Client, Full
from tests.support.channels import bodies, listed, waiting
from tests.support.wait import wait_until

ATTEMPTS = 3


class Job(NamedTuple):
    number: int
    priority: int
    attempt: int = 1


class OneChannel(RuleBasedStateMachine):
    def __init__(self, client):
        super().__init__()
        self.client, self.name = client, uuid.uuid4().hex
        self.ready, self.held, self.dead, self.keys = [], [], [], set()
        self.limit, self.overflow, self.sent = None, "reject", 0
        self.channel = client.channel(self.name, max_attempts=ATTEMPTS)

    def teardown(self):
        self.channel.close()
        self.client.delete_channel(self.name)

    def in_order(self):
        return sorted(self.ready, key=lambda job: -job.priority)

    def drop_overflow(self):
        while self.overflow == "drop-oldest" and self.limit is not None and len(self.ready) > self.limit:
            self.dead.append(self.ready.pop(0).number)

    @initialize(limit=st.none() | st.integers(0, 5), overflow=st.sampled_from(["reject", "drop-oldest"]))
    def start(self, limit, overflow):
        self.set_limit(limit, overflow)

    @rule(limit=st.none() | st.integers(0, 5), overflow=st.sampled_from(["reject", "drop-oldest"]))
    def set_limit(self, limit, overflow):
        self.limit, self.overflow = limit, overflow
        self.client.channel(self.name, max_length=limit, overflow=overflow)
        self.drop_overflow()

    @rule(sends=st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.none() | st.sampled_from("abc")), max_size=4))
    def send(self, sends):
        for priority, has_ttl, key in sends:
            self.sent += 1
            expected = "duplicate" if key in self.keys else "stored"
            if expected == "stored" and self.overflow == "reject" and self.limit is not None:
                expected = "full" if len(self.ready) >= self.limit else "stored"
            try:
                options = {"priority": priority, "ttl": 3600 if has_ttl else None, "dedupe": key}
                found = "duplicate" if self.channel.send(self.sent, self.name, **options).duplicate else "stored"
            except Full:
                found = "full"
            assert found == expected
            if expected == "stored":
                self.keys |= {key} - {None}
                self.ready.append(Job(self.sent, priority))
                self.drop_overflow()

    @rule()
    def receive(self):
        message = self.channel.receive(30 if self.ready else 0)
        if not self.ready:
            assert message is None
            return
        job = self.in_order()[0]
        assert (message.body, message.attempt) == (job.number, job.attempt)
        self.ready.remove(job)
        self.held.append((job, message))

    @precondition(lambda self: self.held)
    @rule(pick=st.integers(0, 9), verdict=st.sampled_from(["ack", "retry", "reject"]))
    def settle(self, pick, verdict):
        job, message = self.held.pop(pick % len(self.held))
        {"ack": message.ack, "retry": lambda: message.retry(delay=0), "reject": message.reject}[verdict]()
        self.channel.flush()
        if verdict == "reject" or (verdict == "retry" and job.attempt == ATTEMPTS):
            self.dead.append(job.number)
        elif verdict == "retry":
            self.ready.append(job._replace(attempt=job.attempt + 1))
            self.drop_overflow()

    # Returning messages pass those that were retried, which the model does not follow.
    @precondition(lambda self: self.held and all(job.attempt == 1 for job in self.ready + [j for j, _ in self.held]))
    @rule()
    def close_and_drain(self):
        self.set_limit(None, "reject")
        self.channel.close()
        self.channel = self.client.channel(self.name)
        self.ready[:0], self.held = [job for job, _ in self.held], []
        while self.ready:
            self.receive()
            self.settle(0, "ack")

    @rule()
    def purge(self):
        assert self.client.purge(self.name) == len(self.ready)
        self.ready = []

    @invariant()
    def the_broker_holds_what_the_model_does(self):
        assert bodies(self.client.peek(self.name, 0, 500)) == [job.number for job in self.in_order()]
        if self.dead:
            wait_until(lambda: waiting(self.client, f"{self.name}.dead") == self.dead)


class GroupJob(NamedTuple):
    number: int
    group: str | None
    priority: int
    attempt: int = 1


class ChannelWithGroups(RuleBasedStateMachine):
    """Delays here never end, so a delayed message leaves only by a cancel or a purge."""

    LIMIT = 12

    def __init__(self, client):
        super().__init__()
        self.client, self.name = client, uuid.uuid4().hex
        self.ready, self.blocked, self.held, self.postponed, self.delayed, self.dead = [], [], [], [], [], []
        self.paused, self.sent, self.dues, self.turns = False, 0, {}, itertools.count()
        self.channel = client.channel(self.name, max_attempts=ATTEMPTS, max_length=self.LIMIT)

    teardown, in_order = OneChannel.teardown, OneChannel.in_order

    def busy_groups(self):
        return {job.group for job in self.ready + self.postponed + [job for job, _ in self.held]} - {None}

    def waiting(self):
        return self.in_order() + self.blocked + sorted(self.delayed + self.postponed, key=self.dues.get)

    def finish(self, job):
        if following := next((each for each in self.blocked if each.group == job.group), None):
            self.blocked.remove(following)
            self.ready.append(following)

    def put_off(self, job, among):
        self.dues[job] = next(self.turns)
        among.append(job)

    @rule(sends=st.lists(st.tuples(st.none() | st.sampled_from("aab"), st.sampled_from([0, 0, 0, 1])), max_size=5))
    def send(self, sends):
        if len(self.waiting()) + len(sends) > self.LIMIT:
            return
        numbers = range(self.sent, self.sent + len(sends))
        self.sent += len(sends)
        options = [{"group": group, "priority": priority or None} for group, priority in sends]
        self.channel.send_many((n, self.name, each) for n, each in zip(numbers, options, strict=True))
        for number, (group, priority) in zip(numbers, sends, strict=True):
            place = self.blocked if group in self.busy_groups() else self.ready
            place.append(GroupJob(number, group, priority))

    @rule(group=st.none() | st.sampled_from("ab"))
    def send_for_later(self, group):
        self.sent += 1
        if len(self.waiting()) >= self.LIMIT:
            with pytest.raises(Full):
                self.channel.send(self.sent - 1, self.name, group=group, delay=3600)
        else:
            self.channel.send(self.sent - 1, self.name, group=group, delay=3600)
            self.put_off(GroupJob(self.sent - 1, group, 0), self.delayed)

    @rule(count=st.integers(1, 3))
    def receive(self, count):
        for _ in range(count):
            job = None if self.paused else next(iter(self.in_order()), None)
            message = self.channel.receive(0)
            assert (message and (message.body, message.attempt)) == (job and (job.number, job.attempt))
            if job:
                self.ready.remove(job)
                self.held.append((job, message))

    @precondition(lambda self: self.held)
    @rule(pick=st.integers(0, 9), verdict=st.sampled_from(["ack", "ack", "retry", "reject", "postpone"]))
    def settle(self, pick, verdict):
        job, message = self.held.pop(pick % len(self.held))
        later = {"retry": lambda: message.retry(delay=0), "postpone": lambda: message.release(delay=3600)}
        {"ack": message.ack, "reject": message.reject, **later}[verdict]()
        self.channel.flush()
        if verdict == "postpone":
            self.put_off(job, self.postponed)
        elif verdict == "retry" and job.attempt < ATTEMPTS:
            self.ready.append(job._replace(attempt=job.attempt + 1))
        else:
            self.dead += [] if verdict == "ack" else [job.number]
            self.finish(job)

    @precondition(lambda self: self.waiting())
    @rule(pick=st.integers(1, 3))
    def cancel(self, pick):
        place = -pick % len(self.waiting())
        job, [message] = self.waiting()[place], self.client.peek(self.name, place, 1)
        assert self.client.cancel(self.name, message.id) == (job in self.delayed + self.postponed)
        if job in self.delayed:
            self.delayed.remove(job)
        elif job in self.postponed:
            self.postponed.remove(job)
            self.finish(job)

    @rule(paused=st.sampled_from([False, False, True]))
    def pause(self, paused):
        (self.client.pause if paused else self.client.resume)(self.name)
        self.paused = paused

    @precondition(lambda self: self.blocked)
    @rule()
    def purge(self):
        assert self.client.purge(self.name) == len(self.waiting())
        self.ready, self.blocked, self.postponed, self.delayed = [], [], [], []

    @invariant()
    def the_broker_holds_what_the_model_does(self):
        assert bodies(self.client.peek(self.name, 0, 500)) == [job.number for job in self.waiting()]
        assert bodies(self.client.peek(self.name, 0, 500, state="in_flight")) == [job.number for job, _ in self.held]
        row = listed(self.client, self.name)
        assert (row["ready"], row["blocked"]) == (len(self.ready + self.blocked), len(self.blocked))
        assert (row["groups"], row["paused"]) == (len(self.busy_groups()), self.paused)
        if self.dead:
            wait_until(lambda: waiting(self.client, f"{self.name}.dead") == self.dead)


@pytest.mark.parametrize("model", [OneChannel, ChannelWithGroups])
def test_one_channel_behaves_as_its_model(server, client, name, model):
    client.add_vhost(name)
    quick = settings(
        max_examples=40,
        stateful_step_count=30,
        deadline=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    with Client(f"{server.url}/{name}") as own:
        run_state_machine_as_test(lambda: model(own), settings=quick)
