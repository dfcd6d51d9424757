"""The journal of `redmq migrate`, under the policies that the command has just copied."""

import pytest

from redmq_client import Client
from redmq_server.cli.migrate.journal import Entry, Journal
from tests.protocols.http.api import Api


@pytest.mark.parametrize("operator", [False, True])
@pytest.mark.parametrize(
    "definition", [{"message-ttl": 0}, {"max-length": 1, "overflow": "reject-publish"}, {"max-length-bytes": 1}]
)
def test_a_policy_for_all_queues_takes_nothing_from_it(server, name, definition, operator):
    Api(server).put(f"vhosts/{name}")
    with Client(f"{server.url}/{name}") as client:
        client.set_policy("all", ".*", definition, priority=1000, operator=operator)
        journal = Journal(client, "rabbit@old")
        for offset in range(3):
            journal.write("events", Entry(offset=offset))
        assert Journal(client, "rabbit@old").read("events").offset == 2
        journal.write("events", Entry())
        journal.close()
        assert [each["name"] for each in client.policies()] == ["all"]
