"""TLS on every listener."""

import contextlib
import http.client
import socket
import ssl
from datetime import UTC, datetime
from urllib.parse import quote

import pika
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from redmq_client import Client, Unavailable
from redmq_server.model.errors import StartupError
from redmq_server.service import tls
from redmq_server.service.settings import Certificates
from tests.service.helpers import one_line, send, take
from tests.support.redis import free_port
from tests.support.server import Server

AUTHORITY = trustme.CA()
# Issued by an intermediate, so that a handshake succeeds only if the server sends the whole chain.
IDENTITY = AUTHORITY.create_child_ca().issue_cert("127.0.0.1")
CHAIN = b"".join(blob.bytes() for blob in IDENTITY.cert_chain_pems)
KEY = IDENTITY.private_key_pem.bytes()
CLIENTS = trustme.CA()


def as_saved_on_windows(pem):
    return b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    for name, content in {
        "ca.pem": AUTHORITY.cert_pem.bytes(),
        "chain.pem": CHAIN,
        "key.pem": KEY,
        "both.pem": as_saved_on_windows(KEY + CHAIN),
        "clients.pem": as_saved_on_windows(trustme.CA().cert_pem.bytes() + CLIENTS.cert_pem.bytes()),
    }.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def secure(files):
    options = ("--tls-cert", files / "chain.pem", "--tls-key", files / "key.pem")
    with Server(files / "secure", *options) as server:
        yield server


@pytest.fixture(scope="module")
def mutual(files):
    options = ("--tls-cert", files / "both.pem", "--tls-client-ca", files / "clients.pem", "--workers", "2")
    with Server(files / "mutual", *options) as server:
        yield server


def context(certified_by=None):
    made = ssl.create_default_context()
    AUTHORITY.configure_trust(made)
    if certified_by:
        certified_by.issue_cert("client.example.com").configure_cert(made)
    return made


def over_native(server, made, name):
    with Client(f"redmqs://127.0.0.1:{server.port}", tls=made, timeout=5) as client, client.channel(name) as channel:
        channel.send(bytes(300_000), name)
        assert channel.receive(timeout=30).body == bytes(300_000)


def over_amqp(server, made, name):
    parameters = pika.ConnectionParameters(
        "127.0.0.1", server.amqp_port, ssl_options=pika.SSLOptions(made, "127.0.0.1")
    )
    with pika.BlockingConnection(parameters) as connection:
        assert connection.channel().queue_declare(name).method.queue == name


def over_http(server, made, name):
    with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", server.http_port, context=made)) as connection:
        connection.request("GET", "/")
        assert b"RedMQ" in connection.getresponse().read()


each_listener = pytest.mark.parametrize("talk", [over_native, over_amqp, over_http])


@each_listener
def test_a_client_may_offer_application_protocols_as_browsers_do(secure, talk, name):
    made = context()
    made.set_alpn_protocols(["h2", "http/1.1"])
    talk(secure, made, name)


@each_listener
def test_each_listener_speaks_tls(secure, talk, name):
    talk(secure, context(), name)


@each_listener
def test_client_certificates_are_demanded_and_verified(mutual, talk, name):
    talk(mutual, context(certified_by=CLIENTS), name)
    for unfit in (context(), context(certified_by=trustme.CA())):
        with pytest.raises((Unavailable, OSError, pika.exceptions.AMQPConnectionError)):
            talk(mutual, unfit, name)
    assert "Traceback" not in mutual.log


def test_a_client_that_closes_does_not_warn_of_a_lost_connection(secure, caplog):
    for _ in range(10):
        Client(f"redmqs://127.0.0.1:{secure.port}", tls=context()).close()
    assert "lost the connection" not in caplog.text


def test_the_client_refuses_a_server_that_it_cannot_verify(secure, name):
    with pytest.raises(Unavailable, match="certificate"):
        send(f"redmqs://127.0.0.1:{secure.port}", name, "hello")


def test_plain_text_gets_no_answer_and_a_stalled_handshake_is_dropped(start_server, files):
    secure = start_server("--tls-cert", files / "both.pem", "--login-seconds", "0.5")
    with contextlib.ExitStack() as stack:
        peers = []
        for port in (secure.port, secure.amqp_port, secure.http_port):
            for opening in (b"PING\r\n", b"\x16\x03\x01"):
                peers.append(stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30)))
                peers[-1].sendall(opening)
        for peer in peers:
            with contextlib.suppress(ConnectionResetError):
                assert peer.makefile("rb").read()[:1] in (b"", b"\x15"), "nothing but a TLS alert"
    assert "Traceback" not in secure.log


def test_a_connection_that_has_shaken_hands_outlives_the_time_for_that(start_server, files):
    server = start_server("--tls-cert", files / "both.pem", "--login-seconds", "2")
    parameters = pika.ConnectionParameters(
        "127.0.0.1", server.amqp_port, ssl_options=pika.SSLOptions(context(), "127.0.0.1")
    )
    with pika.BlockingConnection(parameters) as connection:
        connection.sleep(2.5)
        assert connection.channel().queue_declare("jobs").method.queue == "jobs"


def test_a_plain_port_can_be_kept_beside_the_secure_one(start_server, files):
    plain = free_port()
    server = start_server("--tls-cert", files / "both.pem", "--plain-port", plain)
    send(f"redmq://127.0.0.1:{plain}", "jobs", "hello")
    assert take(f"redmqs://127.0.0.1:{server.port}?ca={quote(str(files / 'ca.pem'))}", "jobs", 1) == ["hello"]


def with_passphrase(pem):
    return serialization.load_pem_private_key(pem, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"secret")
    )


@pytest.mark.parametrize(
    ("chain", "key", "clients", "complaint"),
    [
        (b"", KEY, None, "--tls-cert holds no valid PEM certificate"),
        (KEY, CHAIN, None, "--tls-cert holds no valid PEM certificate"),
        (CHAIN, CHAIN, None, "no valid PEM private key"),
        (CHAIN, with_passphrase(KEY), None, "passphrase"),
        (CHAIN, AUTHORITY.private_key_pem.bytes(), None, "not a usable pair"),
        (CHAIN, KEY, b"", "--tls-client-ca holds no valid PEM certificate"),
    ],
    ids=["empty", "swapped", "no key", "passphrase", "wrong key", "no authorities"],
)
@pytest.mark.filterwarnings("ignore:Passing pyOpenSSL:DeprecationWarning")
def test_unusable_files_are_named(chain, key, clients, complaint):
    with pytest.raises(StartupError, match=complaint):
        tls.check(Certificates(chain, key, clients))


def test_a_missing_key_stops_start_up_in_one_line(tmp_path, files):
    assert "--tls-key" in one_line(Server(tmp_path, "--tls-cert", files / "chain.pem").refusal())


def test_an_expired_certificate_draws_a_warning(caplog):
    expired = AUTHORITY.issue_cert("127.0.0.1", not_after=datetime(2020, 1, 2, tzinfo=UTC))
    tls.warn_if_expired(Certificates(CHAIN, KEY, None))
    tls.warn_if_expired(Certificates(expired.cert_chain_pems[0].bytes(), KEY, None))
    assert len(caplog.messages) == 1 and "2020-01-02" in caplog.text
