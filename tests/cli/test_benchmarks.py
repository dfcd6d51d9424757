"""The comparison with other brokers: its report, and that RedMQ's sides of it still run."""

import subprocess
import sys
from contextlib import contextmanager
from xml.etree import ElementTree as ET

import pytest

from benchmarks import report, results
from benchmarks.cases import Case
from benchmarks.results import Measured, Results
from benchmarks.rows import Side
from benchmarks.runner import measure
from redmq_server.cli.load.job import RunFailed
from tests.support.pages import ROOT


def rates(*values, **others):
    return Measured([{"rate": value, **others} for value in values])


def test_the_report_shows_wins_losses_and_failures(tmp_path):
    stream = {
        "redmq": rates(90_000, 140_000, 120_000, **{"cpu.broker": 5, "cpu.redis": 2}),
        "rabbitmq": rates(10_000),
        "quorum": rates(12_000),
        "jetstream": rates(40_000),
        "kombu": Measured([{"rate": 1}], error="a message was lost"),
    }
    latency = {side: Measured([{"p50_ms": ms}]) for side, ms in [("redmq", 2), ("rabbitmq", 1), ("quorum", 4)]}
    single = {"redmq": rates(900), "rabbitmq": rates(300)}
    page = tmp_path / "benchmarks.md"
    page.write_text(report.PAGE.read_text())
    report.rewrite(Results(rows={"stream": stream, "latency": latency, "single": single}), page)

    text = page.read_text()
    assert "| 120,000 msg/s | RabbitMQ quorum, pika: 12,000 msg/s | 10.00× |" in text
    assert "| JetStream, nats-py: 40,000 msg/s | 3.00× |" in text
    assert "| kombu on Redis: failed |  |" in text
    assert "| RabbitMQ classic, pika: 1 ms at p50 | 2.00× |" in text
    assert "| RabbitMQ classic, pika: 300 msg/s; RabbitMQ quorum, pika: not run |  |" in text
    assert "| 120,000 msg/s | 90,000 to 140,000 | 3 |" in text
    assert "| One Redis and one broker | 5 | 2 | 8 | 3 |" in text
    assert "120,000" in ET.parse(tmp_path / "images" / "benchmarks.svg").getroot().itertext()


def test_separate_runs_merge_and_the_later_one_counts(tmp_path):
    paths = [tmp_path / "first.json", tmp_path / "second.json"]
    results.save(Results(rows={"stream": {"redmq": rates(1), "quorum": rates(2)}}), paths[0])
    results.save(Results(rows={"stream": {"redmq": rates(3)}, "single": {"redmq": rates(4)}}), paths[1])
    assert results.merged(paths).rows == {
        "stream": {"redmq": rates(3), "quorum": rates(2)},
        "single": {"redmq": rates(4)},
    }


def test_sides_take_turns_and_one_that_fails_stops_only_itself():
    turns = []

    def side(name):
        def run():
            turns.append(name)
            if name == "c":
                raise RunFailed("a message was lost")
            return {"rate": 1}

        @contextmanager
        def setup(testbed):
            yield Case(run)

        return Side(name, name, setup)

    measured = measure(None, [side(name) for name in "abc"], rounds=3)
    assert "".join(turns) == "abc" + "ba" + "ab"
    assert [(len(each.rounds), each.error) for each in measured.values()] == [
        (3, None),
        (3, None),
        (0, "a message was lost"),
    ]


@pytest.mark.slow
def test_the_rows_that_need_no_peer_or_compiler_run():
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--side", "redmq", "--side", "shards2"]
    command += ["stream", "amqp-pika", "single", "latency", "connections", "fanout", "bindings", "channels", "plugin"]
    command += ["random-acks", "backlog", "crowd", "64k", "start", "stalled", "shards"]
    command += ["amqp-connections", "celery", "drain", "changed", "reload", "groups", "ack-timeout"]
    command += ["history", "archive", "--side", "memory"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
