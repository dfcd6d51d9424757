"""An ordinary Celery application. Only its broker's address comes from the test."""

import os
import time
from pathlib import Path

from celery import Celery


def create_app(url, queue):
    app = Celery("jobs", broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(task_default_queue=queue, worker_prefetch_multiplier=1)

    @app.task(name="add", shared=False)
    def add(a, b):
        return a + b

    @app.task(name="now", shared=False)
    def now():
        return time.time()

    @app.task(name="flaky", bind=True, shared=False)
    def flaky(task):
        if task.request.retries < 2:
            raise task.retry(countdown=0.05)
        return task.request.retries

    @app.task(name="hang_once", acks_late=True, shared=False)
    def hang_once(marker):
        if not Path(marker).exists():
            Path(marker).touch()
            time.sleep(600)
        return "finished"

    return app


if __name__ == "__main__":
    queue = os.environ["QUEUE"]
    create_app(os.environ["AMQP_URL"], queue).worker_main(["worker", "--concurrency=1", f"--hostname={queue}@test"])
