"""Changes to the topology that race a sender."""

import contextlib
import http.client
import itertools
import queue
import threading
import time

from redmq_client import NotFound, RedMQError
from tests.chaos.clients import amqp_connection, call_api, note
from tests.chaos.history import ReaderLog
from tests.chaos.readers import drain

LIMITS = (
    {"max-length": 10, "overflow": "drop-head"},
    {"max-length": 10, "overflow": "reject-publish"},
    {"max-length": 10, "overflow": "reject-publish-dlx"},
    {"message-ttl": 100},
    {"max-length": 100_000},
)


def change_policy(ports, rng):
    """Give `governed` another limit and another place for its dead letters, or take its policy away."""
    place = {"dead-letter-exchange": "", "dead-letter-routing-key": rng.choice(["left", "right"])}
    policy = {"pattern": "^governed$", "apply-to": "queues", "definition": rng.choice(LIMITS) | place}
    method, body = rng.choices([("PUT", policy), ("DELETE", None)], [5, 1])[0]
    try:
        call_api(rng.choice(ports.http), method, "policies/%2F/governed", body)
    except (OSError, http.client.HTTPException) as error:
        note("policy", repr(error))


class Deleter(contextlib.AbstractContextManager):
    """Gives each batch a new channel, and deletes that over AMQP while the batch is being sent.

    No name is used twice, since a delete whose answer was lost may take effect at any later time.
    """

    def __init__(self, ports, rng):
        self._rng = rng
        self._orders, self._counts = queue.SimpleQueue(), queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, args=[ports], daemon=True)
        self._thread.start()

    def __exit__(self, *exception):
        self._orders.put(None)

    @contextlib.contextmanager
    def racing(self, client, directory, log, numbers):
        """Gives the address to send to. Afterwards it reads what the channel still has, and removes it."""
        name, if_empty = f"brief{numbers.start}", self._rng.random() < 0.75
        _insist(client.bind, f"direct@{name}", channel=name)
        self._orders.put((name, if_empty, self._rng.uniform(0, 0.003)))
        time.sleep(self._rng.uniform(0, 0.003))
        yield f"direct@{name}"
        count = self._counts.get()
        if not if_empty:
            # With no answer, any of them may have been counted.
            log.deleted(numbers, len(numbers) if count is None else count)
        _insist(_empty_and_delete, client, name, ReaderLog(directory, "brief", "racer"))

    def _serve(self, ports):
        import amqp

        for port in itertools.cycle(ports.amqp):
            with amqp_connection(port) as open_channel:
                channel = open_channel()
                for name, if_empty, pause in iter(self._orders.get, None):
                    count = None
                    try:
                        time.sleep(pause)
                        count = channel.queue_delete(name, if_empty=if_empty)
                    except amqp.PreconditionFailed:
                        # py-amqp opens the channel again by itself.
                        count = 0
                    finally:
                        self._counts.put(count)
                return


def _empty_and_delete(client, name, log):
    with contextlib.suppress(NotFound):
        while row := next((row for row in client.channels() if row["name"] == name), None):
            if waiting := row["ready"] + row["in_flight"]:
                drain(client, name, waiting, log)
            else:
                client.delete_channel(name)
                return


def _insist(function, *arguments, **options):
    while True:
        try:
            return function(*arguments, **options)
        except RedMQError as error:
            note(repr(error))
            time.sleep(0.1)
