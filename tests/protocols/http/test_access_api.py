"""Logins and permissions over HTTP, and keeping other sites out."""

import pytest

from redmq_client import AccessDenied, Client
from redmq_server.protocols.http.api import ROUTES
from tests.protocols.http.api import EVERYTHING, Api, basic

PUBLISH = {"routing_key": "", "payload": "x"}
# Each request, and the rights that it needs on the names `jobs` and `logs`.
GRID = [
    ("PUT", "queues/~/jobs", {"durable": True}, {"configure"}),
    ("PUT", "queues/~/jobs/options", {"max_length": 9}, {"configure"}),
    ("PUT", "exchanges/~/logs", {"type": "fanout", "durable": True}, {"configure"}),
    ("POST", "bindings/~/e/logs/q/jobs", {}, {"read", "write"}),
    ("POST", "exchanges/~/logs/publish", PUBLISH, {"write"}),
    ("POST", "exchanges/~/logs/explain", PUBLISH, {"read", "write"}),
    ("GET", "queues/~/jobs/messages", None, {"read"}),
    ("POST", "queues/~/jobs/get", {"ackmode": "ack_requeue_true"}, {"read"}),
    ("POST", "queues/~/jobs/replay", {}, {"read"}),
    ("DELETE", "queues/~/jobs/contents", None, {"read"}),
    ("DELETE", "bindings/~/e/logs/q/jobs/%7E", None, {"read", "write"}),
    ("DELETE", "exchanges/~/logs", None, {"configure"}),
    ("DELETE", "queues/~/jobs", None, {"configure"}),
]


def every_request():
    for route in ROUTES.table:
        names = {"{vhost}": "~", "{letter}": "q"}
        yield route.method, "/".join(names.get(part, part.strip("{}")) for part in route.segments)


def test_every_path_needs_a_login(api):
    for method, path in every_request():
        answer = api.request(method, path, Authorization=None)
        assert (answer.status, answer.headers["WWW-Authenticate"][:5]) == (401, "Basic"), path


def test_a_wrong_password_is_refused_and_never_repeated(api):
    answer = api.request("GET", "whoami", Authorization=basic("guest", "hunter2"))
    assert answer.status == 401
    assert "hunter2" not in answer.body.decode() + api.server.log


def test_guest_is_refused_behind_a_proxy_and_others_are_not(api, name):
    answer = api.request("GET", "whoami", X_Forwarded_For="203.0.113.9")
    assert answer.status == 401
    assert "only from this machine" in answer.reason
    assert api.new_user(name).request("GET", "whoami", X_Forwarded_For="203.0.113.9").json["name"] == name


@pytest.mark.parametrize(
    "rights", [{"configure"}, {"write"}, {"read"}, {"read", "write"}], ids=lambda r: "+".join(sorted(r))
)
def test_each_request_needs_its_rights(api, name, rights):
    binding = {"source": "logs", "destination": "jobs"}
    api.load(queues=[{"name": "jobs"}], exchanges=[{"name": "logs", "type": "fanout"}], bindings=[binding])
    user = api.new_user(name, **dict.fromkeys(rights, "^(jobs|logs)$"))
    for method, path, body, needed in GRID:
        status = user.request(method, path, body).status
        assert status < 300 if needed <= rights else status == 401, (method, path, status)


@pytest.mark.parametrize("tags", ["", "management,monitoring"])
def test_only_administrators_manage_users_vhosts_policies_and_definitions(api, name, tags):
    user = api.new_user(name, tags, **EVERYTHING)
    body = {"password": "p", "pattern": "", "definition": {}, "queues": [], **EVERYTHING}
    for method, path in every_request():
        section = path.split("/")[0]
        secret = section in ("users", "definitions", "user-limits") or "permissions" in path
        if secret or (section in ("vhosts", "policies", "operator-policies", "vhost-limits") and method != "GET"):
            assert user.request(method, path, body).status == 401, (method, path)


def test_a_policymaker_sets_policies_but_not_operator_policies(api, name):
    user, policy = api.new_user(name, "policymaker", read="^$"), {"pattern": "", "definition": {"max-length": 9}}
    assert [user.request("PUT", "policies/~/cap", policy).status for _ in range(2)] == [201, 204]
    assert user.names("policies/~") == ["cap"]
    assert user.request("PUT", "operator-policies/~/cap", policy).status == 401
    assert user.request("PUT", "policies/%2F/cap", policy).status == 401
    assert user.request("DELETE", "policies/~/cap").status == 204


def test_only_an_impersonator_publishes_as_another(api, name):
    body = PUBLISH | {"routing_key": "jobs", "properties": {"user_id": "other"}}
    assert api.request("POST", "exchanges/~/channel/publish", body).status == 400
    api.new_user(name, "impersonator", **EVERYTHING).post("exchanges/~/channel/publish", **body)
    assert api.post("queues/~/jobs/get", ackmode="ack_requeue_false")[0]["properties"]["user_id"] == "other"


def test_a_user_sees_only_permitted_names_and_virtual_hosts(api, name, native):
    bindings = [{"source": "topic", "destination": queue, "routing_key": queue} for queue in ("mine", "theirs")]
    api.load(queues=[{"name": "mine"}, {"name": "theirs"}], bindings=bindings)
    api.publish("topic", "theirs")
    user = api.new_user(name, read="^(mine|topic)$")
    for path in ("queues", "bindings", "map/~", "exchanges/~/topic/bindings/source", "/metrics"):
        text = user.request("GET", path).body.decode()
        assert "mine" in text
        assert "theirs" not in text
    assert user.request("GET", "queues/~/theirs").status == 404
    assert user.request("GET", "queues/%2F").status == 401
    assert user.names("vhosts") == [api.vhost]
    assert user.get("overview")["queue_totals"]["messages"] == 0
    native.channels()
    [connection] = api.get("vhosts/~/connections")
    assert user.get("connections") == []
    assert user.request("DELETE", f"connections/{connection['name'].replace(' ', '%20')}").status == 404


def test_users_are_shared_with_the_other_protocols_and_changes_hold_at_once(api, name):
    user = api.new_user(name, **EVERYTHING)
    api.put(f"users/{name}", tags="monitoring", redmq={"keep_password": True})
    assert user.get("whoami") == {"name": name, "tags": ["monitoring"]}
    with Client(user.url) as client:
        assert client.channels() == []
    api.delete(f"permissions/~/{name}")
    with pytest.raises(AccessDenied), Client(user.url) as client:
        client.channels()
    api.put(f"users/{name}", password="another")
    assert user.request("GET", "whoami").status == 401
    assert Api(api.server, "/", name, "another").get("whoami")["tags"] == ["monitoring"]


def test_create_only_does_not_replace_a_user(api, name):
    user = api.new_user(name)
    assert api.request("PUT", f"users/{name}", {"password": "other"}, If_None_Match="*").status == 412
    assert user.get("whoami")["name"] == name


def test_listings_hold_no_password_hash(api, name):
    api.new_user(name)
    for path in ("users", f"users/{name}", "users?columns=name,password_hash", "whoami"):
        text = api.request("GET", path).body.decode()
        assert "$argon2" not in text
        assert "password_hash" not in text.replace("rabbit_password_hashing", "")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec_Fetch_Site": "same-origin"},
        {"Host": "localhost.rebound.example"},
        {"Host": "127.0.0.1.rebound.example:15672"},
    ],
)
def test_another_site_cannot_use_a_login_that_the_browser_holds(api, headers):
    answer = api.request("POST", "exchanges/~/channel/publish", {"routing_key": "jobs"}, **headers)
    assert answer.status == 403
    assert "Access-Control-Allow-Origin" not in answer.headers
    assert api.request("GET", "/metrics", **headers).status == 403
    assert api.get("queues/~") == []


@pytest.mark.parametrize("host", ["localhost:15672", "LOCALHOST.", "[::1]:80", "192.0.2.7"])
def test_addresses_and_localhost_are_always_this_broker(api, host):
    assert api.request("GET", "whoami", Host=host, Origin=f"http://{host}").status == 200


def test_any_host_name_serves_a_login_that_a_site_could_not_guess(api, name):
    user = api.new_user(name, "monitoring")
    assert [user.request("GET", path, Host="rabbitmq:15672").status for path in ("whoami", "/metrics", "/")] == [
        200
    ] * 3
    challenge = user.request("GET", "whoami", Host="rabbitmq", Authorization=None)
    assert (challenge.status, 'realm="RabbitMQ Management"' in challenge.headers["WWW-Authenticate"]) == (401, True)
    assert api.request("GET", "/metrics", Host="rabbitmq", Authorization=None).status == 403
    api.put(f"users/{name}", password=name)
    assert Api(api.server, "/", name, name).request("GET", "whoami", Host="rabbitmq").status == 403
