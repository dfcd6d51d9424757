"""A real `redmq serve` process on spare ports."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from redis import Redis

from tests.support.redis import free_port
from tests.support.wait import wait_until

REDMQ = (sys.executable, "-m", "redmq_server")
READY = "RedMQ is ready"


def clean_environment(**variables):
    """This process's environment, less any RedMQ settings of whoever runs the tests."""
    return {name: value for name, value in os.environ.items() if not name.startswith("REDMQ_")} | variables


class Server:
    """`redis` is a URL or one of `tests.support.redis`; with none, the server runs its private Redis.

    It keeps its ports and data from one `start()` to the next. Entering it as a context manager starts it.
    """

    def __init__(self, directory, *options, redis=None, plugins=(), env=None, command=(*REDMQ, "serve")):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.directory / "data"
        self.port, self.amqp_port, self.http_port = free_port(), free_port(), free_port()
        self.url = f"redmq://127.0.0.1:{self.port}"
        self.amqp_url = f"amqp://guest:guest@127.0.0.1:{self.amqp_port}/%2F"
        self.http_url = f"http://127.0.0.1:{self.http_port}"
        self.process = None
        self._redis = redis
        self._log = self.directory / f"server-{self.port}.log"
        self._log.touch()
        self._environment = clean_environment(**(env or {}))
        storage = ["--data-dir", self.data_dir] if redis is None else ["--redis", getattr(redis, "url", redis)]
        ports = ["--port", self.port, "--amqp-port", self.amqp_port, "--http-port", self.http_port]
        loaded = [word for path in plugins for word in ("--plugins", path)]
        self._arguments = [str(word) for word in (*command, *ports, *storage, *loaded, *options)]

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """All that it has written, over every start."""
        return self._log.read_text(errors="replace")

    def redis(self):
        """A redis-py client for the Redis that the server uses."""
        if self._redis is None:
            from redmq_server.service.data_folder import private_redis_url

            return Redis.from_url(private_redis_url(self.data_dir))
        return Redis.from_url(self._redis) if isinstance(self._redis, str) else self._redis.client()

    def start(self):
        """Return once it serves."""
        starts = self.log.count(READY)
        self.spawn()
        try:
            wait_until(lambda: self.process.poll() is not None or self.log.count(READY) > starts, timeout=90)
            assert self.process.poll() is None, f"the server ended with status {self.process.returncode}"
        except AssertionError as error:
            self.kill()
            raise AssertionError(f"{error}\n{self.log}") from None
        return self

    def refusal(self):
        """Start a server that should refuse to, and return what it says."""
        before = len(self.log)
        self.spawn()
        try:
            wait_until(lambda: self.process.poll() is not None or READY in self.log[before:], timeout=90)
            assert self.process.poll(), f"the server did not refuse to start:\n{self.log}"
        finally:
            self.stop()
        return self.log[before:]

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        if self.process is None:
            return None
        self.process.terminate()
        self.resume()
        try:
            return self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"the server did not stop:\n{self.log}") from None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def spawn(self):
        """Start it without waiting."""
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self._arguments,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=self._environment,
            )
