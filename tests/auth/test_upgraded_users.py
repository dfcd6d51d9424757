"""What the first release stored about users, and what it exported, means the same after an upgrade."""

import pytest

from redmq_client import Client
from tests.auth import doors
from tests.auth.doors import Login
from tests.store.released import OldServer, released

__all__ = ["released"]


@pytest.mark.slow
def test_users_keep_what_they_could_do_and_their_export_still_imports(tmp_path, released, start_server):
    with OldServer(tmp_path, released) as old:
        admin, anna = Login(old, "guest", "guest", "/"), Login(old, "anna ", "secret", "/")
        # RabbitMQ's rules would want a tag for the API, and write on amq.default to send by name.
        admin.http("PUT", "users/anna%20", {"password": "secret", "tags": ""})
        admin.http("PUT", "permissions/VHOST/anna%20", {"configure": "", "write": "^jobs$", "read": "^jobs$"})
        admin.http("PUT", "queues/VHOST/jobs", {"durable": True})
        exported = admin.http("GET", "definitions")
        admin.http("PUT", "queues/VHOST/odd", {"durable": True, "arguments": {"x-consumer-timeout": "30m"}})
        old.stop()
        old.upgrade().start()
        fresh = start_server()
        Login(fresh, "guest", "guest", "/").http("POST", "definitions", exported)
        for login in (anna, anna._replace(server=fresh)):
            doors.amqp(login, lambda channel: channel.basic_publish("", "jobs", b"x"))
            assert [queue["name"] for queue in login.http("GET", "queues")] == ["jobs"]
            with login.client() as client:
                client.channel().close()
                client.set_password(login.user, "another")
        with Client(old.url) as client:
            again = client.export_definitions("/")
        assert admin.http("POST", "definitions/VHOST", again)["unchanged"] == {"queues": 2}
