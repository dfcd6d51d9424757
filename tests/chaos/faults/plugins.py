"""Reloads of the plugin, while it routes."""

import time

from tests.chaos.senders import HURRY, HURRY_SECONDS


def reload_plugins(rig, observer, rng):
    """Two edits that load, and between them one that does not."""

    def reload():
        rig.signal_senders(HURRY)
        time.sleep(rng.uniform(0, HURRY_SECONDS / 3))
        return sum(not row["error"] for row in client.reload())

    def sockets():
        return {each for proxies in rig.proxies.values() for proxy in proxies for each in proxy.sockets}

    before = sockets()
    with rig.client() as client:
        for spoils in False, True, False:
            (rig.plugin.spoil if spoils else rig.plugin.edit)()
            if (count := reload()) != (0 if spoils else len(rig.brokers)):
                observer.mishaps.append(f"{count} brokers loaded a {'spoilt' if spoils else 'sound'} plugin")
            observer.notes.reloads.append((rig.plugin.version, time.monotonic()))
    if before - sockets():
        observer.mishaps.append("a connection was dropped during a reload")
    yield
