"""The comparison with other brokers: its report, and that RedMQ's sides of it still run."""

import subprocess
import sys
from contextlib import contextmanager
from xml.etree import ElementTree as ET

import pytest

from benchmarks import report
from benchmarks.results import Measured, Results
from benchmarks.rows import Side
from benchmarks.runner import measure
from benchmarks.trial import Trial
from redmq_server.cli.load.job import RunFailed
from tests.support.pages import ROOT


def rates(*values, **others):
    return Measured([{"rate": value, **others} for value in values])


def test_the_report_shows_wins_losses_and_failures(tmp_path):
    stream = {
        "redmq": rates(90_000, 140_000, 120_000, **{"cpu.broker": 5, "cpu.redis": 2}),
        "rabbitmq": rates(10_000),
        "jetstream": rates(40_000),
        "kombu": Measured([{"rate": 1}], error="a message was lost"),
    }
    latency = {"redmq": Measured([{"p50_ms": 2.0}]), "rabbitmq": Measured([{"p50_ms": 1.0}])}
    page = tmp_path / "benchmarks.md"
    page.write_text(report.PAGE.read_text())
    report.rewrite(Results(rows={"stream": stream, "latency": latency}), page)

    text = page.read_text()
    assert "| 120,000 msg/s | RabbitMQ, pika: 10,000 msg/s | 12.00× | ≥ 6× | met |" in text
    assert "| 3.00× | ≥ 5× | **missed** |" in text
    assert "| kombu on Redis: failed |  | ≥ 50× | no figure |" in text
    assert "| 2.00× | ≤ 1× | **missed** |" in text
    assert "| 120,000 msg/s | 90,000 to 140,000 | 3 |" in text
    assert "| One Redis and one broker | 5 | 2 | 8 | 3 |" in text
    assert "120,000" in ET.parse(tmp_path / "images" / "benchmarks.svg").getroot().itertext()


def test_sides_take_turns_and_one_that_fails_stops_only_itself():
    turns = []

    def side(name):
        def run():
            turns.append(name)
            if name == "c":
                raise RunFailed("a message was lost")
            return {"rate": 1}

        @contextmanager
        def stage(lab):
            yield Trial(run)

        return Side(name, name, stage)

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
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
