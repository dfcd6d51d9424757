"""`guest` on a server that was given an administrator."""

import json
import urllib.error
import urllib.request

import pytest

from redmq_client import AccessDenied, Client
from tests.auth.doors import Login
from tests.support.redis import RedisServer


def test_an_administrator_shuts_out_an_existing_guest_on_every_broker_and_port(start_server, tmp_path):
    with RedisServer(tmp_path) as redis:
        plain = start_server(redis=redis)
        guest = Login(plain, "guest", "guest", "/")
        assert guest.http("GET", "whoami")["name"] == "guest"
        given = start_server("--admin-user", "boss", redis=redis, env={"REDMQ_ADMIN_PASSWORD": "secret"})
        with Login(given, "boss", "secret", "/").client() as boss:
            file = json.dumps({"users": [{"name": "guest", "password": "guest", "tags": "administrator"}]}).encode()
            boss.import_definitions(file)
            with pytest.raises(AccessDenied, match="was given an administrator"):
                guest.client()
            with pytest.raises(Exception, match="was given an administrator"):
                guest.amqp()
            with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
                urllib.request.urlopen(f"{plain.http_url}/metrics", timeout=30)
            refusal.value.close()
            with pytest.raises(AccessDenied):
                Client(given.url)
            boss.delete_user("guest")
            assert "never adds guest" in boss.import_definitions(file)["skipped"][0]["reason"]
            assert [user["name"] for user in boss.users()] == ["boss"]
        plain.stop()
        given.stop()
