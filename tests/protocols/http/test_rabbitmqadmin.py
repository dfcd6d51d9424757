"""RabbitMQ's own command-line tool, unchanged, and a real RabbitMQ reading RedMQ's export."""

import json
import subprocess
import sys

import pika
import pytest

from tests.protocols.http.api import Api, escape
from tests.protocols.http.test_definitions import ONE_VHOST
from tests.support.rabbitmq import RabbitMQ, find_program
from tests.support.wait import wait_until

pytestmark = pytest.mark.compat


@pytest.fixture
def admin(api, tmp_path):
    # Its own empty settings, so that those of whoever runs the tests cannot point it at another host.
    (tmp_path / "empty.conf").write_text("[default]\n")

    def run(*arguments, fails=False):
        place = ["-c", tmp_path / "empty.conf", "-H", "127.0.0.1", "-P", api.server.http_port, "-V", api.vhost]
        command = [sys.executable, find_program("rabbitmqadmin"), *map(str, [*place, *arguments])]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert bool(done.returncode) == fails, done.stderr
        return done.stdout + done.stderr

    return run


def test_declare_publish_get_purge_and_delete(admin, api):
    admin("declare", "exchange", "name=logs", "type=topic")
    admin("declare", "queue", "name=errors", "queue_type=quorum", 'arguments={"x-max-length": 9}')
    admin("declare", "binding", "source=logs", "destination=errors", "routing_key=*.error")
    assert "NOT routed" in admin("publish", "exchange=logs", "routing_key=db.info", "payload=no")
    admin("publish", "exchange=logs", "routing_key=db.error", "payload=disk full", 'properties={"priority": 1}')
    admin("publish", "routing_key=errors", "payload=by name")
    assert admin("-q", "-f", "tsv", "list", "queues", "name", "type", "messages").split() == ["errors", "quorum", "2"]
    assert "disk full" in admin("get", "queue=errors", "ackmode=ack_requeue_false")
    assert "inequivalent arg" in admin("declare", "queue", "name=errors", fails=True)
    admin("purge", "queue", "name=errors")
    assert "No items" in admin("get", "queue=errors")
    ends = ("source=logs", "destination_type=queue", "destination=errors")
    admin("delete", "binding", *ends, "properties_key=%2A.error")
    assert api.get("bindings/~?implicit=false") == []
    admin("delete", "exchange", "name=logs")
    admin("delete", "queue", "name=errors")
    assert "Not found" in admin("delete", "queue", "name=errors", fails=True)


def test_users_permissions_policies_and_vhosts(admin, api, name):
    admin("declare", "vhost", f"name={name}")
    admin("declare", "user", f"name={name}", "password=secret", "tags=management")
    admin("declare", "permission", f"vhost={name}", f"user={name}", "configure=.*", "write=.*", "read=.*")
    admin("declare", "policy", "name=short", "pattern=.*", 'definition={"message-ttl": 5}', "apply-to=queues")
    assert Api(api.server, name, name, "secret").names("vhosts") == [name]
    assert "message-ttl" in admin("list", "policies")
    assert "Access refused" in admin("-u", name, "-p", "secret", "list", "users", fails=True)
    admin("delete", "policy", "name=short")
    admin("delete", "permission", f"vhost={name}", f"user={name}")
    admin("delete", "user", f"name={name}")
    admin("delete", "vhost", f"name={name}")
    assert name not in api.names("users") + api.names("vhosts")


def test_listings_and_closing_a_connection(admin, api, native):
    with native.channel("jobs") as channel:
        channel.send("waiting", "jobs")
    expected = {"connections": "guest", "exchanges": "amq.topic", "bindings": "jobs", "users": "administrator"}
    expected |= {"vhosts": api.vhost, "permissions": ".*", "nodes": "disc", "consumers": "No items"}
    expected |= {"parameters": "vhost-limits", "operator_policies": "ceiling", "vhost_limits": "max-queues"}
    api.put("operator-policies/~/ceiling", pattern=".", definition={"max-length": 9})
    api.put("vhost-limits/~/max-queues", value=9)
    for kind, text in expected.items():
        assert text in admin("list", kind), kind
    assert "queue_totals.messages" in admin("show", "overview")
    [name] = api.names("vhosts/~/connections")
    admin("close", "connection", f"name={name}")
    wait_until(lambda: name not in api.names("connections"))


def test_rabbitmq_imports_what_redmq_exports(admin, api, native, tmp_path):
    (tmp_path / "in.json").write_bytes(ONE_VHOST)
    admin("import", tmp_path / "in.json")
    with native.channel("native", max_attempts=3) as channel:
        channel.bind("topic@a.#")
    admin("export", tmp_path / "out.json")
    exported = json.loads((tmp_path / "out.json").read_bytes())
    with RabbitMQ(tmp_path / "rabbitmq", management=True) as rabbitmq:
        theirs = Api(rabbitmq)
        assert theirs.request("POST", "definitions/~", exported).status == 204
        back = theirs.get("definitions/~")
        # RabbitMQ's export of one virtual host leaves out the type of a queue.
        back["queues"] = [each | theirs.get(f"queues/~/{escape(each['name'])}?columns=type") for each in back["queues"]]
    for section in ("exchanges", "queues", "bindings"):
        ours = [{key: value for key, value in entry.items() if key != "redmq"} for entry in exported[section]]
        assert len(back[section]) == len(ours)
        assert [entry for entry in ours if entry not in back[section]] == []


def test_amqp_channels_are_listed(admin, api):
    with pika.BlockingConnection(pika.URLParameters(api.amqp_url)) as connection:
        connection.channel(channel_number=77)
        assert "(77)" in admin("list", "channels")
