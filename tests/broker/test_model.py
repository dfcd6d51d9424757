"""A real broker beside a simple model of one channel, through random sequences of operations."""

import uuid
from typing import NamedTuple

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
from tests.support.channels import bodies, waiting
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


def test_one_channel_behaves_as_its_model(server, client, name):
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
        run_state_machine_as_test(lambda: OneChannel(own), settings=quick)
