"""A real RabbitMQ to compare with. It keeps its files in one folder and listens on spare loopback ports only."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.support.redis import free_port

# Debian's wrappers in /usr/sbin switch user and use the system's folders, so the real scripts come first.
SEARCH_PATH = os.pathsep.join(["/usr/lib/rabbitmq/bin", os.environ.get("PATH", "")])
START_SECONDS = 240


def find_program(name):
    if path := shutil.which(name, path=SEARCH_PATH):
        return path
    raise RuntimeError(f"{name} is not installed; `make compat` installs rabbitmq-server")


class RabbitMQ:
    """`settings` are lines of rabbitmq.conf. With `management`, the HTTP API is at `http_url`."""

    def __init__(self, folder, *settings, management=False, plugins=(), name=None):
        self.folder = Path(folder)
        self.port = self.amqp_port = free_port()
        self.url = self.amqp_url = f"amqp://guest:guest@127.0.0.1:{self.port}/%2F"
        self.http_port = free_port() if management else None
        self.http_url = f"http://127.0.0.1:{self.http_port}" if management else None
        self._plugins = ["rabbitmq_consistent_hash_exchange", *plugins]
        self._settings = [f"listeners.tcp.default = 127.0.0.1:{self.port}", *settings]
        if management:
            self._plugins.append("rabbitmq_management")
            self._settings += ["management.tcp.ip = 127.0.0.1", f"management.tcp.port = {self.http_port}"]
        self._epmd_port = free_port()
        self._environment = os.environ | {
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "ERL_CRASH_DUMP": str(self.folder / "erl_crash.dump"),
            "RABBITMQ_NODENAME": f"{name}@localhost" if name else f"rabbit{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_CTL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "log"),
        }
        self._processes = []

    @property
    def pid(self):
        """The start script, whose child is the Erlang virtual machine."""
        return self._processes[-1].pid

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "rabbitmq.conf").write_text("\n".join(self._settings) + "\n")
        (self.folder / "enabled_plugins").write_text(f"[{','.join(self._plugins)}].\n")
        try:
            # Erlang would otherwise start a port mapper that detaches and outlives the test.
            self._launch([find_program("epmd"), "-address", "127.0.0.1", "-port", str(self._epmd_port)])
            self._wait_for(self._epmd_port)
            self._launch([find_program("rabbitmq-server")])
            for port in filter(None, [self.port, self.http_port]):
                self._wait_for(port)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        while self._processes:
            process = self._processes.pop()
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def ctl(self, *arguments):
        """Run `rabbitmqctl` against this node and return what it prints."""
        command = [find_program("rabbitmqctl"), *map(str, arguments)]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, check=True).stdout

    def _launch(self, command):
        with (self.folder / "output.log").open("ab") as output:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._processes.append(process)

    def _wait_for(self, port):
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline and self._processes[-1].poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
                return
            time.sleep(0.1)
        raise RuntimeError(f"RabbitMQ did not start:\n{(self.folder / 'output.log').read_text()[-4000:]}")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
