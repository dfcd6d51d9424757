"""Makes very many channels or bindings: most by import, and the first and last singly, to time them."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from redmq_client import Client
from redmq_server.cli.load.job import Figures

TIMED = 200
IMPORT_BATCH = 10_000


def make_channels(client: Client, names: Sequence[str]) -> Figures:
    def make_one(entry: dict[str, Any]) -> None:
        with client.channel(entry["name"]):
            pass

    return _make(client, "queues", [{"name": name, "durable": True} for name in names], make_one)


def make_bindings(client: Client, exchange: str, patterns: Sequence[tuple[str, str]]) -> Figures:
    def make_one(entry: dict[str, Any]) -> None:
        client.bind((exchange, entry["routing_key"]), channel=entry["destination"])

    entries = [
        {"source": exchange, "routing_key": key, "destination": channel, "destination_type": "queue"}
        for channel, key in patterns
    ]
    return _make(client, "bindings", entries, make_one)


def _make(
    client: Client, section: str, entries: list[dict[str, Any]], make_one: Callable[[dict[str, Any]], None]
) -> Figures:
    def median_ms(some: list[dict[str, Any]]) -> float:
        durations = []
        for entry in some:
            started = time.perf_counter()
            make_one(entry)
            durations.append(time.perf_counter() - started)
        return statistics.median(durations) * 1000

    timed = min(TIMED, len(entries) // 2)
    first_ms = median_ms(entries[:timed])
    middle = entries[timed:-timed]
    for start in range(0, len(middle), IMPORT_BATCH):
        client.import_definitions(json.dumps({section: middle[start : start + IMPORT_BATCH]}).encode())
    return {"first_ms": first_ms, "last_ms": median_ms(entries[-timed:])}
