"""Seeded random sequences of operations, for the combinations that nobody thought to write down.

Messages move on one channel that never earns an error, so that their order is fixed. Whatever may be refused goes on
a second.
"""

import random

QUEUES = ["~a", "~b", "~c"]
EXCHANGES = ["~x", "~y", "~z"]
KEYS = ["", "a", "a.b", "b.b"]
PATTERNS = [*KEYS, "#", "*.b", "a.#"]
HEADERS = [{}, {"n": 1}, {"n": 2, "m": "1"}]
ARGUMENTS = [{}, {}, {"x-max-priority": 3}, {"x-max-length": 3, "x-overflow": "reject-publish"}]


class Sequence:
    def __init__(self, lab, seed):
        self.lab = lab
        self.pick = random.Random(seed).choice
        self.data, self.control = lab.channel(), lab.channel()
        self.data.confirm()
        self.queues, self.exchanges, self.held = set(), set(), []
        self.sent = 0
        lab.queues.update(QUEUES)

    def try_to(self, name, **fields):
        event = self.control.ask(name, **fields)
        self.lab.note(f"{name} {event.fields.get('reply_code', 'ok')}")
        return event.name == f"{name}-ok"

    def declare_queue(self):
        if self.try_to("queue.declare", queue=(queue := self.pick(QUEUES)), arguments=self.pick(ARGUMENTS)):
            self.queues.add(queue)

    def declare_exchange(self):
        exchange, kind = self.pick(EXCHANGES), self.pick(["direct", "fanout", "topic", "headers"])
        arguments = self.pick([{}, {}, {"alternate-exchange": self.pick(EXCHANGES)}])
        if self.try_to("exchange.declare", exchange=exchange, type=kind, arguments=arguments):
            self.exchanges.add(exchange)

    def delete(self):
        name = self.pick(QUEUES + EXCHANGES)
        kind, names = ("queue", self.queues) if name in QUEUES else ("exchange", self.exchanges)
        if self.try_to(f"{kind}.delete", **{kind: name}, if_unused=self.pick([True, False])):
            names.discard(name)

    def bind(self):
        verb = self.pick(["bind", "bind", "bind", "unbind"])
        fields = {"routing_key": self.pick(PATTERNS), "arguments": self.pick(HEADERS)}
        if (destination := self.pick(QUEUES * 3 + EXCHANGES)) in QUEUES:
            self.try_to(f"queue.{verb}", queue=destination, exchange=self.pick(EXCHANGES), **fields)
        else:
            self.try_to(f"exchange.{verb}", destination=destination, source=self.pick(EXCHANGES), **fields)

    def publish(self):
        self.sent += 1
        exchange = self.pick(["", *sorted(self.exchanges)])
        properties = {"headers": self.pick(HEADERS), "priority": self.pick([None, 1, 9])}
        self.data.publish(
            self.pick(KEYS if exchange else QUEUES), self.sent, exchange=exchange, mandatory=True, **properties
        )
        events = self.data.take()
        if events[0].name == "basic.return":
            events += self.data.take()
        self.lab.note(f"publish {self.sent} {' '.join(event.name for event in events)}")

    def get(self):
        if self.queues:
            queue, no_ack = self.pick(sorted(self.queues)), self.pick([True, False, False])
            event = self.data.ask("basic.get", queue=queue, no_ack=no_ack)
            self.lab.note(f"get {queue} {event.body} {list(event.fields.values())}")
            if event.body and not no_ack:
                self.held.append(event.fields["delivery_tag"])

    def settle(self):
        if self.held:
            tag, multiple = self.pick(self.held), self.pick([True, False])
            self.held = [other for other in self.held if other > tag or (other < tag and not multiple)]
            if how := self.pick([None, "drop", "requeue", "requeue"]):
                self.data.nack(tag, multiple, requeue=how == "requeue")
            else:
                self.data.ack(tag, multiple)

    def purge(self):
        if self.queues:
            self.data.call("queue.purge", queue=self.pick(sorted(self.queues)))


def from_seed(seed, steps=150):
    def scenario(lab):
        sequence = Sequence(lab, seed)
        weights = {"declare_queue": 3, "declare_exchange": 3, "delete": 1, "bind": 8, "publish": 12, "get": 8}
        choices = [name for name, weight in (weights | {"settle": 4, "purge": 1}).items() for _ in range(weight)]
        for _ in range(steps):
            getattr(sequence, sequence.pick(choices))()
        sequence.data.drain(*sorted(sequence.queues))

    return scenario
