import ssl
import traceback

import pytest
import trustme

from redmq_client import AccessDenied, Invalid, NotFound, RedMQError, Unavailable
from redmq_client.url import Host, locate
from tests.support.redis import RedisServer, free_port
from tests.support.server import Server

SECRET = "s3cret"


def test_a_url_gives_hosts_login_and_virtual_host(monkeypatch):
    where = locate("redmq://a%40b:p%2Fw@one,two:7000,[::1]/my%2Fhost")
    assert where.hosts == (Host("one", 6672), Host("two", 7000), Host("::1", 6672))
    assert (where.user, where.password, where.vhost, where.tls) == ("a@b", "p/w", "my/host", None)
    assert locate("redmqs://host/").hosts == (Host("host", 6671),)
    monkeypatch.delenv("REDMQ_URL", raising=False)
    assert str(locate(None)) == "redmq://localhost:6672"
    monkeypatch.setenv("REDMQ_URL", "redmq://elsewhere\r\n")
    assert str(locate(None)) == "redmq://elsewhere:6672"


@pytest.mark.parametrize(
    "url",
    [
        "amqp://u:{}@host",
        "u:{}@host",
        "redmq://u:{}/x@host",
        "redmq://u:{}?x@host",
        "redmq://u:{}",
        "redmq://:{}@host",
        "redmq://u:{}@host:99999",
        "redmq://u:{}@host,",
        "redmq://u:{}@host?ca=ca.pem",
        "redmqs://u:{}@host?ca=/no/such/file",
        "redmqs://host?password={}",
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(Invalid) as refusal:
        locate(url.format(SECRET))
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_a_refused_connection_says_how_to_start_a_broker(connect):
    with pytest.raises(Unavailable, match=r"connection refused.*redmq serve"):
        connect(f"redmq://localhost:{free_port()}", timeout=300)


def test_a_port_that_is_not_redmqs_is_named(connect, server, tmp_path):
    with RedisServer(tmp_path) as redis:
        for port in server.amqp_port, redis.port:
            with pytest.raises(Unavailable, match="cannot connect to a RedMQ broker") as refusal:
                connect(f"redmq://ann:{SECRET}@127.0.0.1:{port}")
            assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_a_login_is_checked_and_never_shown(connect, other, server, name):
    other.add_user(name, SECRET)
    other.grant(name, configure=".*", write=".*", read=".*")
    url = f"redmq://{name}:{SECRET}@127.0.0.1:{server.port}"
    client = connect(url)
    client.send("x", name)
    assert other.peek(name)[0].user == name
    assert name in repr(client)
    assert SECRET not in repr(client) + repr(locate(url))
    with pytest.raises(AccessDenied) as refusal:
        connect(url.replace(SECRET, f"{SECRET}!"))
    assert SECRET not in str(refusal.value)
    with pytest.raises((AccessDenied, NotFound), match="nowhere"):
        connect(f"{url}/nowhere")
    other.delete_user(name)
    with pytest.raises(AccessDenied):
        client.channel(name).receive(30)
    assert SECRET not in server.log


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A broker that wants client certificates. Its own is for `localhost` alone."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for who in "localhost", "client":
        issued = authority.issue_cert(who)
        issued.cert_chain_pems[0].write_to_path(folder / f"{who}.pem")
        issued.private_key_pem.write_to_path(folder / f"{who}.key")
    options = ["--tls-cert", "localhost.pem", "--tls-key", "localhost.key", "--tls-client-ca", "ca.pem"]
    with Server(folder, *options) as server:
        server.files = {"ca": folder / "ca.pem", "cert": folder / "client.pem", "key": folder / "client.key"}
        yield server


def test_tls_takes_its_files_from_arguments_the_url_or_a_context(connect, secure, name):
    url, files = f"redmqs://localhost:{secure.port}", secure.files
    context = ssl.create_default_context(cafile=files["ca"])
    context.load_cert_chain(files["cert"], files["key"])
    query = "&".join(f"{key}={path}" for key, path in files.items())
    for client in connect(url, **files), connect(f"{url}?{query}"), connect(url, tls=context):
        client.send(bytes(3 * 2**20), name)
        with client.channel(name) as channel, channel.receive(60) as message:
            assert message.body == bytes(3 * 2**20)


def test_tls_verifies_both_ends(connect, secure):
    files = secure.files
    with pytest.raises(Unavailable, match="certificate verify failed"):
        connect(f"redmqs://localhost:{secure.port}", cert=files["cert"], key=files["key"])
    with pytest.raises(Unavailable, match="mismatch"):
        connect(f"redmqs://127.0.0.1:{secure.port}", **files)
    with pytest.raises(Unavailable, match="client certificate"):
        connect(f"redmqs://localhost:{secure.port}", ca=files["ca"])
    with pytest.raises(RedMQError, match="redmqs://"):
        connect(f"redmq://localhost:{secure.port}")
