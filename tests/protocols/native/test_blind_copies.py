import pika
import pytest

from redmq_client.protocol.wire import Hello, Report, encode
from tests.protocols.native.helpers import Raw


@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
def test_no_native_client_is_sent_a_blind_copys_key(server, client, name):
    client.bind(f"direct@{name}", channel=name)
    with client.listen(f"direct@{name}") as tap, pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as amqp:
        channel = amqp.channel()
        channel.confirm_delivery()
        channel.basic_publish("direct", name, b"\xa3bcc body", pika.BasicProperties(headers={"BCC": ["hush-hush"]}))
        assert tap.receive(30).body == b"\xa3bcc body"
    with Raw(server.port) as raw:
        plain = repr(raw.ask("PEEK", name)).encode()
    with Raw(server.port) as raw:
        raw.ask("MUX", 1, encode(Hello(name)))
        peeked = raw.ask("MUXCALL", 1, "MUXPEEK", name, 0, 1)
        raw.write(("MUXREAD", 1, name))
        delivered = raw.ask("MUXREPORT", encode(Report(1, handed=0, credit=1, settled=0)))
    for reply in plain, peeked, delivered:
        assert b"bcc body" in reply
        assert b"hush-hush" not in reply
