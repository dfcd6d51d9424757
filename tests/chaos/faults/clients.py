"""Faults of readers, and of clients' connections."""

import time

from tests.chaos.faults.targets import pause
from tests.support.wait import wait_until


def kill_reader(rig, observer, rng):
    reader = rng.choice(list(rig.readers.values()))
    reader.kill()
    time.sleep(rng.uniform(0, 0.5))
    reader.start()
    yield


def pause_reader(rig, observer, rng):
    pause(rng.choice(list(rig.readers.values())), rng.uniform(0.2, 2))
    yield


def cut_clients(rig, observer, rng):
    for proxies in rig.proxies.values():
        for proxy in proxies:
            proxy.cut()
    yield


def cut_clients_mid_reply(rig, observer, rng):
    for _ in range(3):
        cuts = [proxy.cut_next_reply() for proxy in rig.proxies[rng.choice(["native", "native", "amqp"])]]
        wait_until(lambda cuts=cuts: any(cut.is_set() for cut in cuts), timeout=60)
    for proxies in rig.proxies.values():
        for proxy in proxies:
            proxy.disarm()
    yield
