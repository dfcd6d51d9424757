"""`redmq worker`."""

import os
import signal

import psutil
import pytest

from tests.service.helpers import wait_for_end
from tests.support.wait import wait_until

MODULE = """
import os, pathlib, time
from dataclasses import dataclass

@dataclass
class Order:
    total: int

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

def work(message):
    note(f"{message.body} {os.getpid()}")
    if message.body == "crash" and message.attempt == 1:
        os._exit(3)
    while message.body == "wait" and not pathlib.Path("go").exists():
        time.sleep(0.01)

async def charge(message):
    note(message.body.total)

def needs_two(message, other):
    pass
"""


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """The first word of each line that the functions have written."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.py").write_text(MODULE)
    (tmp_path / "notes").touch()
    return lambda word=0: [line.split()[word] for line in (tmp_path / "notes").read_text().splitlines()]


def counts(client, name):
    [row] = [channel for channel in client.channels() if channel["name"] == name]
    return row["ready"], row["in_flight"], row["acked"]


def test_it_replaces_a_process_that_dies_and_lets_a_call_finish_at_a_signal(redmq, client, name, notes, tmp_path):
    client.channel(name, backoff=0).close()
    client.send("crash", name)
    worker = redmq.start("worker", "jobs:work", "--channel", name, start_new_session=True)
    wait_until(lambda: notes() == ["crash", "crash"], timeout=60)
    assert len(set(notes(1))) == 2
    client.send_many([("wait", name), ("later", name)])
    wait_until(lambda: "wait" in notes())
    # As a terminal sends Ctrl-C.
    os.killpg(worker.pid, signal.SIGINT)
    said = b""
    while b"Stopping" not in said:
        said += worker.stderr.readline()
    (tmp_path / "go").touch()
    assert worker.wait() == 0 and b"ended with status 3; restarting it" in said
    ready, in_flight, acked = counts(client, name)
    assert notes().count("wait") == 1 and in_flight == 0 and (ready, acked) == (3 - acked, len(notes()) - 1)


@pytest.mark.slow
def test_an_async_function_gets_typed_bodies_and_its_processes_leave_with_their_parent(redmq, client, name, notes):
    client.send_many([({"total": "much"}, name), ({"total": 5}, name)])
    worker = redmq.start("worker", "jobs:charge", "--channel", name, "--type", "jobs:Order", "--processes", "2")
    assert any(b"Consuming" in line for line in worker.stderr)
    wait_until(lambda: notes() == ["5"] and f"{name}.dead" in [each["name"] for each in client.channels()])
    children = psutil.Process(worker.pid).children()
    worker.kill()
    assert len(children) == 2
    wait_for_end(*children)


@pytest.mark.slow
def test_a_call_that_outlasts_the_stop_timeout_is_killed_and_its_message_returns(redmq, client, name, notes):
    client.channel(name, backoff=0).close()
    client.send("wait", name)
    worker = redmq.start("worker", "jobs:work", "--channel", name, "--stop-timeout", "100ms")
    wait_until(notes, timeout=60)
    worker.terminate()
    assert worker.wait() == 1 and b"delivered again" in worker.stderr.read()
    wait_until(lambda: counts(client, name) == (1, 0, 0))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("jobs.py:work", "shop.jobs:charge"),
        ("job:work", "No module named 'job'"),
        pytest.param("jobs:wrok", "no attribute 'wrok'", marks=pytest.mark.slow),
        pytest.param("jobs:needs_two", "takes one argument", marks=pytest.mark.slow),
        ("jobs:work --type jobs:os", "cannot be decoded"),
    ],
)
def test_a_mistake_ends_it_with_the_cause(redmq, name, notes, words, complaint):
    worker = redmq.start("worker", *words.split(), "--channel", name)
    said = worker.communicate()[1].decode()
    assert worker.returncode in (1, 2) and complaint in said.splitlines()[-1] and "Traceback" not in said
