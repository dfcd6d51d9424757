"""Import and export. The two JSON files here were exported by RabbitMQ 3.10.8."""

import base64
import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path

import pika
import pytest

from redmq_client import AccessDenied, Client, Conflict, Invalid
from tests.protocols.http.api import Api
from tests.support.server import Server
from tests.support.wait import wait_until

EXPORT = Path(__file__).with_name("rabbitmq-export.json").read_bytes()
ONE_VHOST = Path(__file__).with_name("rabbitmq-export-one-vhost.json").read_bytes()


def file(**sections):
    return json.dumps(sections).encode()


def skipped(report):
    return {each["entry"]: each["reason"] for each in report["skipped"]}


def unordered(definitions):
    def canonical(entries):
        return sorted(json.dumps(entry, sort_keys=True) for entry in entries)

    return {name: canonical(entries) for name, entries in definitions.items() if isinstance(entries, list)}


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A broker that has taken over the RabbitMQ, and the report of that."""
    with Server(tmp_path_factory.mktemp("moved")) as server, Client(server.url) as client:
        before = client.export_definitions()
        rehearsal = client.import_definitions(EXPORT, dry_run=True)
        assert client.export_definitions() == before
        report = client.import_definitions(EXPORT)
        assert rehearsal == report | {"dry_run": True}
        yield Api(server, "shop"), report


def test_a_real_export_routes_as_it_did(moved):
    shop, _ = moved
    shop.publish("orders", "order.eu.paid")
    shop.publish("orders", "junk")
    shop.publish("events", "caught by the policy's alternate")
    shop.publish("documents", "", headers={"format": "pdf", "version": 2})
    for _ in range(3):
        shop.publish("amq.default", "capped.bücher")
    expected = {"orders.paid": 1, "audit": 1, "unrouted": 1, "documents.pdf": 1, "capped.bücher": 2, "orders.failed": 1}
    expected |= {"history": 2}
    wait_until(lambda: {q["name"]: q["messages"] for q in shop.get("queues/~") if q["messages"]} == expected)


@pytest.mark.parametrize(
    ("user", "password"), [("ops", "ops-password"), ("shop-app", "shop-password"), ("legacy", "legacy-password")]
)
def test_users_log_in_with_sha256_sha512_and_md5_hashes(moved, user, password):
    with Client(Api(moved[0].server, "shop", user, password).url) as client:
        assert client.peek("orders.new") == []


def test_permissions_come_along_and_a_user_with_no_password_stays_out(moved):
    server = moved[0].server
    app = Api(server, "shop", "shop-app", "shop-password")
    assert "management" in app.request("GET", "whoami").reason
    moved[0].put("users/shop-app", tags="management", redmq={"keep_password": True})
    assert [app.request("PUT", f"queues/~/{name}").status for name in ("orders.extra", "other")] == [201, 401]
    moved[0].put("users/shop-app", tags="", redmq={"keep_password": True})
    assert Api(server, "shop", "certificate-only", "").request("GET", "whoami").status == 401


def test_what_redmq_lacks_is_listed(moved):
    assert skipped(moved[1]).keys() == {
        "shovel 'move-errors' in vhost '/'",
        "federation-upstream 'origin' in vhost 'shop'",
        "global parameter 'cluster_name'",
        "global parameter 'internal_cluster_id'",
        "key 'ha-mode' of policy 'capped' in vhost 'shop'",
        "key 'ha-mode' of policy 'mirror' in vhost '/'",
        "argument 'x-queue-mode' of queue 'orders.failed' in vhost 'shop'",
        "user 'guest'",
    }
    assert "amqp://" not in json.dumps(moved[1])


def test_a_repeat_changes_nothing(moved):
    shop, first = moved
    before = shop.get("definitions")
    again = shop.request("POST", "definitions", EXPORT).json
    assert (again["created"], again["updated"], again["skipped"]) == ({}, [], first["skipped"])
    assert shop.get("definitions") == before


def test_an_export_fills_an_empty_broker_with_the_same_topology(moved, start_server):
    old = Api(moved[0].server)
    with Client(old.url) as client, pika.BlockingConnection(pika.URLParameters(old.amqp_url)) as connection:
        client.declare_exchange("native", "topic", alternate="fanout")
        with client.channel(
            "tuned", max_attempts=None, backoff=2.5, dead_letter="topic@dead", dedupe_window=9
        ) as tuned:
            tuned.bind("native@a.#", {"n": 1.0})
        amqp = connection.channel()
        amqp.queue_declare("edited", arguments={"x-max-length": 5, "x-dead-letter-exchange": "logs"})
        exotic = {"raw": b"\xff", "when": datetime(2020, 1, 1, tzinfo=UTC)}
        amqp.queue_bind("edited", "amq.headers", "", exotic)
        old.put("queues/~/edited/options", ttl=60, dead_letter=["logs", None])
        old.post("bindings/~/e/topic/b/wire", routing_key="#")
        with client.channel() as private, client.listen("topic@watched"):
            private.bind("topic@private")
            exported = client.export_definitions()
    assert not any(word in json.dumps(exported) for word in ("private", "watched"))

    new = Api(start_server())
    report = new.request("POST", "definitions", exported).json
    assert list(skipped(report)) == [
        entry for entry in skipped(report) if "'ha-mode'" in entry or "x-queue-mode" in entry or "guest" in entry
    ]
    copied = new.get("definitions")
    for definitions in (exported, copied):
        definitions["users"] = [user for user in definitions["users"] if user["name"] != "guest"]
    assert unordered(copied) == unordered(exported)
    for name in ("tuned", "edited", "errors"):
        assert new.get(f"queues/~/{name}")["effective_options"] == old.get(f"queues/~/{name}")["effective_options"]
    assert new.get("queues/~/tuned")["effective_options"]["backoff"] == 2.5
    with pika.BlockingConnection(pika.URLParameters(new.amqp_url)) as connection:
        connection.channel().queue_unbind("edited", "amq.headers", "", exotic)
    assert new.get("queues/~/edited/bindings?implicit=false") == []
    assert old.request("POST", "definitions", exported).json["updated"] == []


def test_a_one_vhost_export_goes_to_the_callers_vhost_with_its_policies(api, native):
    native.import_definitions(ONE_VHOST)
    assert api.get("queues/~/capped.b%C3%BCcher")["policy"] == "capped"
    exported = api.get("definitions/~")
    assert not any("vhost" in entry for entry in exported["queues"] + exported["bindings"])
    original = json.loads(ONE_VHOST)
    assert unordered(exported)["exchanges"] == unordered(original)["exchanges"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_result(api, native, encoding):
    text = json.dumps(json.loads(ONE_VHOST), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    clean = native.import_definitions(ONE_VHOST, dry_run=True)
    assert native.import_definitions(text.encode(encoding)) == clean | {"dry_run": False}
    assert "capped.bücher" in api.names("queues/~")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [({"tags": "management, monitoring"}, 2), ({"tags": ["management", "monitoring"]}, 2), ({"tags": ""}, 0), ({}, 0)],
)
def test_tags_are_a_string_a_list_or_missing(api, native, name, tags, expected):
    # With no algorithm named, as before RabbitMQ 3.6.
    hashed = base64.b64encode(b"salt" + hashlib.new("md5", b"saltsecret").digest()).decode()
    native.import_definitions(file(users=[{"name": name, "password_hash": hashed} | tags]))
    assert Api(api.server, "/", name, "secret").request("GET", "whoami").status == (200 if expected else 401)
    assert api.get(f"users/{name}")["tags"] == ["management", "monitoring"][:expected]


def test_a_changed_user_is_replaced_and_named(api, native, name):
    api.new_user(name)
    assert native.import_definitions(file(users=[{"name": name, "password": "new", "tags": "management"}]))[
        "updated"
    ] == [f"user {name!r}"]
    assert Api(api.server, "/", name, "new").get("whoami")["name"] == name


@pytest.mark.parametrize(
    ("section", "entry", "error", "cause"),
    [
        ("queues", {"name": "old", "durable": False}, Conflict, "queue 'old' .*'durable'"),
        ("queues", {"name": "tuned", "arguments": {"x-max-length": 6}}, Conflict, "queue 'tuned' .*max_length is 5"),
        ("queues", {"name": "fresh", "auto_delete": True}, Conflict, "queue 'fresh' .*twice"),
        ("exchanges", {"name": "amq.topic", "type": "direct"}, Conflict, "exchange 'amq.topic' .*'type'"),
        ("exchanges", {"name": "x"}, Invalid, "exchange 'x' .*`type`"),
        ("queues", {"name": "q", "arguments": {"x-message-ttl": "1h"}}, Invalid, "queue 'q' .*x-message-ttl"),
        ("queues", {"name": "q", "vhost": "absent"}, Invalid, "queue 'q' .*virtual host 'absent'"),
        ("queues", 7, Invalid, "entry 2 of queues"),
        ("bindings", {"source": "topic", "destination": "absent"}, Invalid, "binding of 'absent' .*queue 'absent'"),
        ("bindings", {"source": "headers", "destination": "old", "arguments": {"x-match": 1}}, Invalid, "x-match"),
        ("policies", {"name": "p", "pattern": "(", "definition": {}}, Invalid, "policy 'p' .*regular expression"),
        ("users", {"name": "u", "password_hash": "c2VjcmV0"}, Invalid, "user 'u': .*wrong length"),
        ("permissions", {"user": "absent", "configure": "", "write": "", "read": ""}, Invalid, "user 'absent'"),
    ],
)
def test_a_conflicting_or_malformed_entry_is_named_and_nothing_is_applied(api, native, section, entry, error, cause):
    api.load(queues=[{"name": "old"}, {"name": "tuned", "redmq": {"native": True, "options": {"max_length": 5}}}])
    before = api.get("definitions/~")
    sections = {"queues": [{"name": "fresh"}]}
    sections.setdefault(section, []).append(entry)
    with pytest.raises(error, match=cause):
        native.import_definitions(file(**sections))
    assert api.get("definitions/~") == before


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"queues": [\n{"name": "a"},]}', "line 2"),
        ('{"queues": [\n{"name": "bücher"}]}'.encode("cp1252"), "UTF-8 at line 2"),
        (b'{"queues": [{"name": "a"}], "queues": []}', "'queues' twice"),
        (b'{"queues": [{"name": "a", "arguments": {"n": NaN}}]}', "NaN"),
        (b"[" * 100_000, "nested"),
        (b'[{"name": "a"}]', "JSON object"),
        (b'{"error": "not_authorised"}', "not a definitions file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused_with_the_cause(client, data, cause):
    with pytest.raises(Invalid, match=cause):
        client.import_definitions(data)


def test_an_exchange_type_that_is_not_loaded_is_skipped_with_its_bindings(api, native):
    report = native.import_definitions(
        file(
            exchanges=[{"name": "dice", "type": "x-random"}],
            queues=[{"name": "jobs", "durabel": False}],
            bindings=[{"source": "dice", "destination": "jobs"}],
        )
    )
    assert report["created"] == {"queues": 1}
    assert [entry.split(" in vhost")[0] for entry in skipped(report)] == [
        "field 'durabel' of queue 'jobs'",
        "exchange 'dice'",
        "binding of 'jobs' to 'dice' with key ''",
    ]


def test_only_an_administrator_imports_or_exports(api, name):
    with Client(api.new_user(name, configure=".*", write=".*", read=".*").url) as client:
        with pytest.raises(AccessDenied):
            client.import_definitions(ONE_VHOST, dry_run=True)
        with pytest.raises(AccessDenied):
            client.export_definitions()


@pytest.mark.parametrize("count", [5000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_large_file_is_imported(api, native, count):
    queues = [{"name": f"q{number}"} for number in range(1500)]
    bindings = [{"source": "topic", "destination": f"q{n % 1500}", "routing_key": f"k.{n}.*"} for n in range(count)]
    assert native.import_definitions(file(queues=queues, bindings=bindings))["created"]["bindings"] == count
    assert api.publish("topic", f"k.{count - 1}.x") == {"routed": True}
    assert len(native.export_definitions(api.vhost)["bindings"]) == count


def test_a_hash_exchange_is_imported_whatever_it_hashes(api, native):
    hashed = {
        "header": {"hash-header": "user"},
        "request": {"hash-property": "correlation_id"},
        "time": {"hash-property": "timestamp"},
    }
    exchanges = [{"name": name, "type": "x-consistent-hash", "arguments": hashed[name]} for name in hashed]
    report = native.import_definitions(file(exchanges=exchanges))
    assert (report["created"], report["skipped"]) == ({"exchanges": 3}, [])
    api.put("exchanges/~/another", type="x-consistent-hash", arguments=hashed["header"])
    assert api.get("exchanges/~/header")["arguments"] == hashed["header"]
