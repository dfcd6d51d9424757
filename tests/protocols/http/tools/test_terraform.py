"""The requests that Terraform's provider (cyrilgdn/rabbitmq) makes to create, read back, change and destroy."""

from urllib.parse import unquote

import pytest

from tests.protocols.http.api import EVERYTHING, escape


def assert_lifecycle(api, path, body):
    """A difference between what it wrote and what it reads is drift, and only a 404 means that the thing is gone."""
    assert api.request("GET", path).status == 404
    assert api.request("PUT", path, body).status == 201
    read = api.get(path)
    assert (read[0] if isinstance(read, list) else read).items() >= body.items()
    assert [api.request(method, path).status for method in ("DELETE", "GET", "DELETE")] == [204, 404, 404]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("exchanges/~/orders", {"type": "fanout", "durable": True, "auto_delete": False, "arguments": {"a": "b"}}),
        ("queues/~/jobs", {"durable": True, "auto_delete": False, "arguments": {"x-queue-type": "quorum"}}),
        ("policies/~/p", {"pattern": "^j", "priority": 1, "apply-to": "all", "definition": {"message-ttl": 5}}),
        ("operator-policies/~/p", {"pattern": "", "priority": 0, "apply-to": "queues", "definition": {"expires": 50}}),
    ],
)
def test_topology(api, path, body):
    assert_lifecycle(api, path, body)


def test_a_user_with_permissions(api, name):
    assert api.request("GET", f"users/{name}").status == 404
    assert api.request("PUT", f"users/{name}", {"name": "", "password": "s3cret", "tags": ["management"]}).status == 201
    assert api.get(f"users/{name}")["tags"] == ["management"]
    assert_lifecycle(api, f"permissions/~/{name}", EVERYTHING)
    assert_lifecycle(api, f"topic-permissions/~/{name}", {"exchange": "amq.topic", "write": "^a", "read": "^b"})
    api.delete(f"users/{name}")


def test_a_virtual_host_with_limits(root, name):
    path, limits = f"vhosts/{name}", f"vhost-limits/{name}"
    root.put(path, description="shop", tags=None, default_queue_type="quorum", tracing=False)
    assert root.get(limits) == []
    root.put(path, description="new shop", tags=None, default_queue_type="quorum", tracing=False)
    # An update clears both limits, set or not, before it sets any.
    assert [root.request("DELETE", f"{limits}/{each}").status for each in ("max-connections", "max-queues")] == [
        204
    ] * 2
    root.put(f"{limits}/max-queues", value=10)
    assert root.get(f"{path}?columns=description,tracing") == {"description": "new shop", "tracing": False}
    assert root.get(limits) == [{"vhost": name, "value": {"max-queues": 10}}]
    assert root.get(f"parameters/vhost-limits/{name}/limits")["value"] == {"max-queues": 10}
    root.delete(path)


@pytest.mark.parametrize(("key", "arguments"), [("", {}), ("a.#", {}), ("a/b c", {"x": "y"})])
def test_a_binding_is_found_by_the_key_in_its_location(api, key, arguments):
    api.put("queues/~/jobs")
    path = "bindings/~/e/amq.topic/q/jobs"
    created = api.request("POST", path, {"routing_key": key, "arguments": arguments, "properties_key": ""})
    properties_key = unquote(created.headers["Location"].rpartition("/")[2])
    assert [(each["properties_key"], each["arguments"]) for each in api.get(path)] == [(properties_key, arguments)]
    api.delete(f"{path}/{escape(properties_key)}")
    assert api.get(path) == []
