"""A real Celery worker, with results over rpc://."""

import os
import signal
import subprocess
import sys
import time
import uuid

import pytest

from tests.protocols.amqp import celery_app
from tests.support.wait import wait_until


class Worker:
    def __init__(self, url):
        self.url = url
        self.queue = f"celery{uuid.uuid4().hex[:8]}"
        self.app = celery_app.create_app(url, self.queue)

    def start(self):
        environment = os.environ | {"AMQP_URL": self.url, "QUEUE": self.queue}
        self.process = subprocess.Popen([sys.executable, celery_app.__file__], env=environment, start_new_session=True)

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def call(self, task, *arguments, **options):
        return self.app.send_task(task, arguments, **options)


@pytest.fixture(scope="module")
def worker(broker):
    worker = Worker(broker.amqp_url)
    worker.start()
    yield worker
    worker.kill()
    worker.app.close()


def test_results_come_back(worker):
    results = [worker.call("add", number, 1) for number in range(20)]
    assert [result.get(timeout=90) for result in results] == list(range(1, 21))


def test_the_worker_answers_a_ping(worker):
    name = f"{worker.queue}@test"
    assert wait_until(worker.app.control.inspect([name]).ping, timeout=90) == {name: {"ok": "pong"}}


def test_a_countdown_is_never_early(worker):
    asked = time.time()
    assert worker.call("now", countdown=0.5).get(timeout=90) >= asked + 0.5


def test_a_task_retries(worker):
    assert worker.call("flaky").get(timeout=90) == 2


def test_waiting_countdowns_do_not_use_up_the_prefetch(worker):
    for _ in range(5):
        worker.call("now", countdown=3600)
    assert worker.call("add", 1, 1).get(timeout=90) == 2


def test_a_late_acked_task_outlives_its_worker(worker, tmp_path):
    marker = tmp_path / "started"
    result = worker.call("hang_once", str(marker))
    wait_until(marker.exists, timeout=90)
    worker.kill()
    worker.start()
    assert result.get(timeout=90) == "finished"
