"""Tags, topic permissions, policies, limits and default queue types, from a shell."""

import pytest

from redmq_client import AccessDenied, Client, LimitReached


def named(listing, name):
    return next(entry for entry in listing if entry["name"] == name)


def test_an_administrator_needs_no_grant_to_set_tags_and_topic_permissions(redmq, server, client, name):
    client.add_user(name, "password", administrator=True)
    url = server.url.replace("//", f"//{name}:password@")
    said = redmq("user", "tags", name, "administrator", "monitorring", "--url", url).stderr
    assert "'monitorring' gives no rights" in said
    client.grant(name, configure=".*", write=".*", read=".*")
    redmq("user", "grant-topic", name, "topic", "--write", "^orders")
    [_, line] = [line for line in redmq("user", "list").stdout.decode().splitlines() if line.startswith(name)]
    assert line.split() == [name, "administrator,monitorring", "/", "^orders", "topic"]
    with Client(url) as user:
        with pytest.raises(AccessDenied):
            user.send("x", "topic@users.new", mandatory=False)
        redmq("user", "revoke-topic", name)
        user.send("x", "topic@users.new", mandatory=False)


@pytest.mark.slow
def test_a_virtual_host_takes_settings_policies_and_limits(redmq, server, client, name):
    redmq("vhost", "add", name, "--default-queue-type", "quorum", "--description", "The shop")
    assert [name, "The", "shop", "quorum"] in [
        line.split() for line in redmq("vhost", "list").stdout.decode().split("\n")
    ]
    redmq("policy", "set", "long", "^jobs", '{"max-length": 50}', "--vhost", name)
    redmq("policy", "set", "cap", ".*", '{"max-length": 5}', "--operator", "--url", f"{server.url}/{name}")
    redmq("limit", "set", "max-connections", "1", "--vhost", name)
    assert {"kind": "vhost", "name": name, "limit": "max-connections", "value": 1} in redmq.json("limit", "list")
    assert '{"max-length":5}' in redmq("policy", "list", "--vhost", name).stdout.decode()
    with Client(server.url, vhost=name) as shop:
        shop.channel("jobs").close()
        assert named(shop.channels(), "jobs")["options"]["max_length"] == 5
        redmq("policy", "delete", "cap", "--operator", "--vhost", name)
        assert named(shop.channels(), "jobs")["options"]["max_length"] == 50
        with pytest.raises(LimitReached):
            Client(server.url, vhost=name, timeout=1)
        redmq("limit", "clear", "max-connections", "--vhost", name)
        Client(server.url, vhost=name).close()
    assert "JSON object" in redmq.fails("policy", "set", "long", "^jobs", "[1]")
