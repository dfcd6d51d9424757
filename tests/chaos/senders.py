"""A sender process: `python -m tests.chaos.senders DIRECTORY PORTS SENDER RATE SEED`.

It never sends a number twice without a dedupe key, so a second copy can only be the work of the client library or the
broker.
"""

import itertools
import json
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from redmq_client import Receipt, RedMQError
from tests.chaos import races
from tests.chaos.clients import PATIENCE_SECONDS, Ports, amqp_connection, note
from tests.chaos.history import SenderLog, make_body
from tests.chaos.workload import SENDERS, group_of, terms

# After a stall a sender catches up in batches of this many seconds' worth. At full rate that is more than one batch
# of the native client, so that several are on their way at once.
CATCH_UP_SECONDS = 3
# A batch costs far more than a message, so batches are few. HURRY comes just before a fault, and has them follow each
# other closely for a moment, so that it strikes sends that are under way. WAKE ends a pause, lest it count as recovery.
HURRY, WAKE = signal.SIGUSR1, signal.SIGUSR2
HURRY_SECONDS, HURRIED_PAUSE = 0.3, 0.008
SIGNALS = {signal.SIGTERM, HURRY, WAKE}


class Source:
    """One sender's messages. Each of its methods that is named in `SENDERS` sends them until SIGTERM."""

    def __init__(self, directory, ports, sender, rate, seed):
        self._directory, self._ports, self._sender = directory, ports, sender
        self._log = SenderLog(directory, sender)
        self._exchange = SENDERS[sender].exchange
        self._rng = random.Random(f"{seed}/{sender}")
        self._batches = self._pace(rate * SENDERS[sender].share, SENDERS[sender].pause)

    def _pace(self, rate, pause):
        """Ranges of numbers, at a mean of `rate` numbers a second."""
        first, began, hurry_until = 0, time.monotonic(), 0
        while True:
            owed = (time.monotonic() - began) * rate - first
            numbers = range(first, first + max(1, int(min(owed, rate * CATCH_UP_SECONDS))))
            self._log.sending(numbers)
            yield numbers
            first = numbers.stop
            seconds = self._rng.uniform(0, 2 * (HURRIED_PAUSE if time.monotonic() < hurry_until else pause))
            if received := signal.sigtimedwait(SIGNALS, seconds):
                if received.si_signo == signal.SIGTERM:
                    return
                if received.si_signo == HURRY:
                    hurry_until = time.monotonic() + HURRY_SECONDS

    def native(self):
        with self._ports.client() as client:
            for numbers in self._batches:
                self._send(client, numbers)

    def varied(self):
        """With delays, priorities, TTLs and dedupe keys. Each batch is sent a second time, through another broker."""

        def options(number):
            given = {name: value for name, value in terms(self._sender, number)._asdict().items() if value}
            return {"dedupe": str(number), **given}

        with self._ports.client() as client, self._ports.starting_at(1).client() as other:
            for numbers in self._batches:
                if self._send(client, numbers, options):
                    self._send(other, numbers, options, record=False)
                elif self._send(other, numbers, options, record=False):
                    self._log.confirmed(numbers, on_repeat=True)

    def grouped(self):
        with self._ports.client() as client:
            for numbers in self._batches:
                self._send(client, numbers, lambda number: {"group": group_of(number)})

    def under_policies(self):
        rng = random.Random(self._rng.random())
        with ThreadPoolExecutor(1) as pool, self._ports.client() as client:
            for numbers in self._batches:
                change = rng.random() < 0.5 and pool.submit(races.change_policy, self._ports, rng)
                self._send(client, numbers)
                if change:
                    change.result()

    def against_deletes(self):
        with self._ports.client() as client, races.Deleter(self._ports.starting_at(1), self._rng) as deleter:
            for numbers in self._batches:
                with deleter.racing(client, self._directory, self._log, numbers) as address:
                    self._send(client, numbers, address=address)

    def amqp(self):
        def settle(tag, multiple, stored):
            for each in [each for each in unconfirmed if each <= tag] if multiple else [tag]:
                number = unconfirmed.pop(each)
                if stored:
                    self._log.confirmed(range(number, number + 1))

        for port in itertools.cycle(self._ports.amqp):
            tags, unconfirmed = itertools.count(1), {}
            with amqp_connection(port) as open_channel:
                channel = open_channel()
                channel.confirm_select()
                channel.events["basic_ack"].add(lambda tag, multiple: settle(tag, multiple, stored=True))
                channel.events["basic_nack"].add(lambda tag, multiple: settle(tag, multiple, stored=False))
                for numbers in self._batches:
                    unconfirmed.update((next(tags), number) for number in numbers)
                    publish(channel, self._sender, numbers)
                    while unconfirmed:
                        channel.connection.drain_events(timeout=PATIENCE_SECONDS)
                return

    def transactions(self):
        for port in itertools.cycle(self._ports.amqp):
            with amqp_connection(port) as open_channel:
                channel = open_channel()
                channel.tx_select()
                for numbers in self._batches:
                    publish(channel, self._sender, numbers)
                    channel.tx_commit()
                    self._log.confirmed(numbers)
                return

    def _send(self, client, numbers, options=lambda number: {}, address=None, record=True):
        """Returns whether all were confirmed."""
        address = address or f"{self._exchange}@"
        try:
            client.send_many((make_body(self._sender, number), address, options(number)) for number in numbers)
        except RedMQError as error:
            note(numbers, repr(error))
            if record and error.index is not None:
                self._log.confirmed(numbers[: error.index])
                for number, outcome in zip(numbers[error.index :], error.outcomes, strict=False):
                    if isinstance(outcome, Receipt):
                        self._log.confirmed(range(number, number + 1))
            return False
        if record:
            self._log.confirmed(numbers)
        return True


def publish(channel, sender, numbers):
    import amqp

    for number in numbers:
        channel.basic_publish(amqp.Message(make_body(sender, number), delivery_mode=2), SENDERS[sender].exchange)


def main(directory, ports, sender, rate, seed):
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    source = Source(directory, Ports(*json.loads(ports)), int(sender), float(rate), seed)
    getattr(source, SENDERS[int(sender)].kind)()


if __name__ == "__main__":
    main(*sys.argv[1:])
