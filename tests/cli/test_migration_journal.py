"""The journal of `redmq migrate`, under the policies that the command has just copied."""

import pytest

from redmq_client import Client
from redmq_server.cli.migrate.journal import Entry, Journal
from tests.protocols.http.api import Api


@pytest.mark.parametrize("definition", [{"message-ttl": 0}, {"max-length": 1, "overflow": "reject-publish"}])
def test_a_policy_for_all_queues_takes_nothing_from_it(start_server, definition):
    server = start_server()
    Api(server).put("policies/%2F/all", pattern=".*", definition=definition)
    with Client(server.url) as client:
        journal = Journal(client, "rabbit@old")
        for offset in range(3):
            journal.write("events", Entry(offset=offset))
        assert Journal(client, "rabbit@old").read("events").offset == 2
