import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redmq_client import AccessDenied
from redmq_server.store import keys
from tests.auth.doors import Login
from tests.support.channels import waiting

TRICKY = st.text("a:{}%3A7BD/", max_size=5)


@settings(derandomize=True, max_examples=300)
@given(st.sets(st.tuples(TRICKY, TRICKY), min_size=2, max_size=30))
def test_no_two_names_share_a_tag_and_each_tag_is_whole(pairs):
    tags = {keys.tag(vhost, name) for vhost, name in pairs}
    assert len(tags) == len(pairs)
    assert all(tag.count(b"{") == tag.count(b"}") == 1 and b":" in tag for tag in tags)


def test_names_that_would_run_together_stay_apart(server, client, name):
    places = [(f"{name}:a", "b"), (name, "a:b"), (f"{name}%3Aa", "b")]
    clients = []
    for vhost, channel in places:
        client.add_vhost(vhost)
        clients.append(own := Login(server, "guest", "guest", vhost).client())
        own.send(vhost, channel)
    with clients[0].listen("broadcast@b") as listener:
        clients[1].send("foreign", "broadcast@a:b")
        clients[0].send("own", "broadcast@b")
        assert listener.receive(30).body == "own"
    for (vhost, channel), own in zip(places, clients, strict=True):
        assert waiting(own, channel) == [vhost]
        own.close()


def test_a_grant_is_for_one_virtual_host(add_user):
    with pytest.raises(AccessDenied):
        add_user(configure=".*", write=".*", read=".*")._replace(vhost="/").client()


def test_a_deleted_virtual_host_leaves_nothing_for_its_successor(server, client, owner, name):
    owner.send("old", "ex@key")
    client.delete_vhost(name)
    assert list(server.redis().scan_iter(f"*{name}*")) == []
    client.add_vhost(name)
    with Login(server, "guest", "guest", name).client() as fresh:
        assert (fresh.channels(), fresh.bindings(), fresh.channel("jobs").receive(0)) == ([], [], None)
        assert "ex" not in [row["name"] for row in fresh.exchanges()]
