"""Faults of brokers."""

import contextlib
import threading
import time

from redmq_client import Unavailable
from tests.chaos.clients import PATIENCE_SECONDS, amqp_connection
from tests.chaos.faults.targets import LEASE_SECONDS, busy_broker, pause
from tests.chaos.senders import publish
from tests.chaos.workload import LARGE
from tests.support.wait import wait_until

# 12 MiB, which is more than the broker takes to Redis at once for other sends.
LARGE_TRANSACTION = 96
# What Redis is allowed meanwhile, to have room for that, and how long the brokers take to notice.
ROOMY_BYTES, NOTICE_SECONDS = 64 * 2**20, 1.2


def _start_again(rig, rng, broker):
    """With a stand-in it stays dead until delivery is back."""
    if len(rig.brokers) > 1:
        yield
        broker.start()
    else:
        time.sleep(rng.uniform(0, 1))
        broker.start()
        yield


def _kill_and_time_return(rig, broker):
    """Kill a broker that holds a message, and return the seconds until another broker has delivered that."""
    with rig.client(*(other for other in rig.brokers if other is not broker)) as client, client.channel("held") as heir:
        heir.send(b"", "held")
        with amqp_connection(broker.amqp_port) as open_channel:
            channel = open_channel()
            wait_until(lambda: channel.basic_get("held"))
            killed = time.monotonic()
            broker.kill()
        while time.monotonic() < killed + PATIENCE_SECONDS:
            with contextlib.suppress(Unavailable):
                if message := heir.receive(timeout=1):
                    seconds = time.monotonic() - killed
                    message.ack()
                    return seconds
    raise TimeoutError(f"waited {PATIENCE_SECONDS} s for a killed broker's message")


def kill_broker(rig, observer, rng):
    broker = busy_broker(rig, rng)
    if len(rig.brokers) == 1:
        broker.kill()
        yield from _start_again(rig, rng, broker)
        return
    observer.returns.append(_kill_and_time_return(rig, broker))
    yield f"its message returned in {observer.returns[-1]:.1f} s"
    broker.start()


def kill_broker_while_syncs_stall(rig, observer, rng):
    broker = busy_broker(rig, rng)
    with rig.machines[rig.redis].slow_syncs(2.2, gap=4.8):
        broker.kill()
        yield
    broker.start()


def kill_broker_in_a_large_transaction(rig, observer, rng):
    broker = rng.choice(rig.brokers)
    _allow_memory(rig, ROOMY_BYTES)
    time.sleep(NOTICE_SECONDS)
    numbers = range(observer.large_sent, observer.large_sent + LARGE_TRANSACTION)
    observer.large_sent = numbers.stop
    observer.large_log.sending(numbers)
    killer = threading.Timer(rng.uniform(0, 0.2), broker.kill)
    with amqp_connection(broker.amqp_port) as open_channel:
        channel = open_channel()
        channel.tx_select()
        publish(channel, LARGE, numbers)
        # Its answer shows that the broker has read them all.
        channel.basic_qos(0, 1, False)
        killer.start()
        channel.tx_commit()
        observer.large_log.confirmed(numbers)
    killer.join()
    for _ in _start_again(rig, rng, broker):
        _allow_memory(rig, rig.redis_bytes)
        yield


def _allow_memory(rig, size):
    for server in rig.servers:
        server.command("CONFIG", "SET", "maxmemory", size)


def pause_broker(rig, observer, rng):
    broker = busy_broker(rig, rng)
    observer.excuse(broker)
    pause(broker, rng.uniform(0.2, 2))
    yield


def pause_broker_past_its_lease(rig, observer, rng):
    broker = busy_broker(rig, rng)
    observer.excuse(broker)
    pause(broker, LEASE_SECONDS + rng.uniform(3, 4))
    yield
    # This also shows that evictions can be seen at all.
    try:
        wait_until(lambda: observer.was_evicted(broker), timeout=5)
    except AssertionError:
        observer.mishaps.append("a broker that was paused past its lease logged no eviction")


def rolling_restart(rig, observer, rng):
    for broker in rig.brokers:
        assert broker.stop() == 0, "a broker did not stop cleanly"
        broker.start()
    yield
