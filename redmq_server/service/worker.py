"""A worker process. Its parent runs this module, and sends it a job over the socket that the argument names."""

import contextlib
import os
import pickle
import socket
import sys
import threading

from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.service import logs
from redmq_server.service.hangups import keep_hangups
from redmq_server.service.node import node_on_redis
from redmq_server.service.reactor import ContextService, install_reactor
from redmq_server.service.reloading import freeze_imports
from redmq_server.service.settings import Summary, WorkerJob
from redmq_server.service.sockets import Listener


def main() -> int:
    keep_hangups()
    parent = socket.socket(fileno=int(sys.argv[1]))
    with parent.makefile("rb") as stream:
        job: WorkerJob = pickle.load(stream)
    # In a thread, so that it works even when a plugin has hung the reactor.
    threading.Thread(target=_die_with, args=[parent], daemon=True).start()

    def answer(outcome: Summary | StartupError) -> None:
        parent.sendall(pickle.dumps(outcome))
        parent.shutdown(socket.SHUT_WR)

    logs.log_to_stdout("json", job.settings.log_level)
    reactor = install_reactor()
    listeners = [Listener(endpoint, socket.socket(fileno=descriptor)) for endpoint, descriptor in job.sockets]
    freeze_imports()
    serving = node_on_redis(reactor, job.settings, listeners, job.redis_url, Clock(), alone=job.alone)
    try:
        ContextService(serving, answer).run()
    except StartupError as error:
        answer(error)
        return 1
    return 0


def _die_with(parent: socket.socket) -> None:
    """A killed server takes its workers along at once, so that the ports are free for the next start."""
    with contextlib.suppress(OSError):
        parent.recv(1)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main())
