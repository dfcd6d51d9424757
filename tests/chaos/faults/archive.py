"""Faults of the archive, and of brokers as they move messages through it.

Each makes sure of work for the archive: it sends `bulky` more than Redis may keep, and reads that back.
"""

import errno
import time
from concurrent.futures import ThreadPoolExecutor

from redmq_client import RedMQError
from tests.chaos.clients import PATIENCE_SECONDS, note
from tests.chaos.history import ReaderLog, make_body
from tests.chaos.machine import STEPS
from tests.chaos.readers import drain
from tests.chaos.workload import BULK
from tests.support.wait import wait_until

# 1 MiB.
BATCH = 64


def _fill(rig, observer):
    """Until some of `bulky` is in the archive. Once Redis is far enough past half, it only waits for that."""
    deadline, most = time.monotonic() + PATIENCE_SECONDS, 0.7 * rig.redis_bytes
    with rig.client() as client:
        while not (row := observer.counts()["bulky"])["archived"]:
            assert time.monotonic() < deadline, "nothing was moved to the archive"
            if row["bytes"] > most:
                time.sleep(0.1)
                continue
            numbers = range(observer.bulk_sent, observer.bulk_sent + BATCH)
            observer.bulk_sent = numbers.stop
            observer.bulk_log.sending(numbers)
            try:
                client.send_many((make_body(BULK, number), "bulk@") for number in numbers)
            except RedMQError as error:
                note(numbers, repr(error))
            else:
                observer.bulk_log.confirmed(numbers)


def _empty(rig, observer):
    log, deadline = ReaderLog(rig.directory, "bulky", "faults"), time.monotonic() + 2 * PATIENCE_SECONDS
    while count := (row := observer.counts()["bulky"])["ready"] + row["in_flight"]:
        assert time.monotonic() < deadline, f"{count} messages did not come back from the archive"
        try:
            with rig.client() as client:
                drain(client, "bulky", count, log)
        except RedMQError as error:
            note(repr(error))


def kill_broker_in_a_move(rig, observer, rng):
    """At whichever step has had the fewest kills."""
    step = min(rng.sample(STEPS, len(STEPS)), key=observer.kills_in_moves.__getitem__)
    observer.kills_in_moves[step] += 1

    def there_and_back():
        _fill(rig, observer)
        _empty(rig, observer)

    def dead():
        return [broker for broker in rig.brokers if broker.process.poll() is not None]

    with ThreadPoolExecutor(1) as pool:
        for broker in rig.brokers:
            rig.machines[broker].kill_at(step)
        moving = pool.submit(there_and_back)
        try:
            wait_until(lambda: dead() or moving.done(), timeout=PATIENCE_SECONDS)
            if not dead():
                moving.result()
                wait_until(dead)
        finally:
            for broker in rig.brokers:
                rig.machines[broker].kill_at(None)
        # Several may have been at that step.
        time.sleep(rng.uniform(0.1, 0.5))
        while killed := dead():
            killed[0].start()
        moving.result()
    yield f"a segment was {step}"


def _with_broken_archive(rig, observer, seconds, **how):
    """Delivery must come back while it is still broken, since only the messages in it may be delayed."""
    _fill(rig, observer)
    with ThreadPoolExecutor(1) as pool:
        for broker in rig.brokers:
            rig.machines[broker].break_archive(**how)
        try:
            emptying = pool.submit(_empty, rig, observer)
            time.sleep(seconds)
            yield
        finally:
            for broker in rig.brokers:
                rig.machines[broker].break_archive()
        emptying.result()


def fail_archive(rig, observer, rng):
    logged = {broker: len(broker.log) for broker in rig.brokers}
    error = rng.choice([errno.EIO, errno.ENOSPC, errno.ESTALE])
    yield from _with_broken_archive(rig, observer, rng.uniform(1, 2), error=error)
    if not any("archive" in broker.log[before:] for broker, before in logged.items()):
        observer.mishaps.append("no broker said that the archive was failing")


def stall_archive(rig, observer, rng):
    yield from _with_broken_archive(rig, observer, rng.uniform(1, 3), stalls=True)
