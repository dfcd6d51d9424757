"""`user` and `vhost`."""

from redmq_client import Client


def test_a_user_is_added_granted_changed_and_deleted(redmq, server, name):
    def url(password):
        return server.url.replace("//", f"//{name}:{password}@") + f"/{name}"

    redmq("vhost", "add", name)
    redmq("user", "add", name, "--password-stdin", stdin=b"\xef\xbb\xbffirst-secret\r\n")
    redmq("user", "grant", name, "--vhost", name, "--configure", "^own", "--write", ".*")
    assert name in redmq("vhost", "list").stdout.decode().split()
    assert [name, name, "^own", ".*"] in [line.split() for line in redmq("user", "list").stdout.decode().splitlines()]
    redmq("send", "own", "hello", "--url", url("first-secret"))
    assert "read" in redmq.fails("--url", url("first-secret"), "peek", "own")

    redmq("user", "passwd", name, "--password-stdin", stdin=b"second-secret")
    assert "secret" not in redmq.fails("channels", "--url", url("first-secret"))
    Client(url("second-secret")).close()
    redmq("user", "revoke", name, "--vhost", name)
    assert [user["grants"] for user in redmq.json("user", "list") if user["name"] == name] == [[]]
    redmq("user", "delete", name)
    redmq("vhost", "delete", name)
    assert name not in [each["name"] for each in redmq.json("user", "list") + redmq.json("vhost", "list")]


def test_a_password_must_be_one_line_from_a_stated_source(redmq, client, name):
    assert "--password-stdin" in redmq.fails("user", "add", name, stdin=b"secret\n")
    for text in b"\n", b"one\ntwo\n":
        assert "one line" in redmq.fails("user", "add", name, "--password-stdin", stdin=text)
    assert name not in [user["name"] for user in client.users()]
