"""Routes that change and refuse messages, in a real server."""

import json
import struct
from pathlib import Path

import pika
import pytest

from redmq_client import Client, Rejected, RouteError, TooLarge
from redmq_client.protocol.envelope import Content
from redmq_server import Message
from redmq_server.broker.publish.copies import changed_content
from redmq_server.model.amqp.fields import Encoded, join_table
from redmq_server.model.amqp.properties import join_properties
from tests.support.server import Server
from tests.support.wait import wait_until

ORDER = {"total": 5, "card": "4111"}
JSON = pika.BasicProperties(content_type="application/json")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plugins = [Path(__file__).with_name("changers.py"), Path(__file__).parents[2] / "examples"]
    with Server(tmp_path_factory.mktemp("copies"), "--max-body-bytes", "3000", plugins=plugins) as server:
        yield server


@pytest.fixture
def amqp(server):
    with pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
        yield connection.channel()


def bodies(client, channel):
    return [message.body for message in client.peek(channel, count=1000)]


def row(rows, name):
    return next(each for each in rows if each["name"] == name)


def failed(client, key):
    exists = any(each["name"] == "redmq.failed" for each in client.channels())
    return [each for each in client.peek("redmq.failed", count=100) if each.address.endswith(key)] if exists else []


def test_one_send_is_redacted_for_one_channel_and_enriched_for_another(client, name):
    receipt = client.send(ORDER, f"split@{name}", headers={"token": "t"}, group="g", correlation_id="c")
    plain, public, rich = (client.peek(f"{name}.{part}")[0] for part in ("plain", "public", "rich"))
    assert (plain.body, plain.headers) == (ORDER, {"token": "t"})
    assert (public.body, public.headers) == ({"total": 5}, {})
    assert (rich.body, rich.headers) == (ORDER, {"token": "t", "tier": "gold"})
    assert {(m.id, m.user, m.group, m.correlation_id) for m in (plain, public, rich)} == {
        (receipt.id, "guest", "g", "c")
    }
    assert row(client.channels(), f"{name}.public")["bytes"] == len(b'{"total":5}')


def test_a_stream_of_changed_bodies_keeps_its_order_and_its_count_of_bytes(client, name):
    client.send("first", f"repeat@{name}")
    client.send_many((str(number), f"repeat@{name}") for number in range(300))
    wanted = ["first" * 3, *(str(number) * 3 for number in range(300))]
    assert bodies(client, name) == wanted
    assert row(client.channels(), name)["bytes"] == sum(map(len, wanted))


def test_a_batch_gives_each_channel_its_own_copies(client, name):
    client.send_many(({"total": number, "card": "4111"}, f"split@{name}") for number in range(50))
    client.send_many(({"total": 50, "card": "4111"}, f"split@{name}", {"priority": each}) for each in (0, 1))
    assert bodies(client, f"{name}.public") == [{"total": number} for number in (50, *range(51))]
    assert bodies(client, f"{name}.rich") == bodies(client, f"{name}.plain")


def test_handlers_chain_and_a_tap_sees_what_reaches_its_exchange(client, name):
    client.bind(f"direct@{name}", channel=name)
    with client.listen(f"direct@{name}") as tap:
        client.send(1, f"wrap@wrap@direct@{name}")
        assert tap.receive(timeout=30).body == {"inner": {"inner": 1}}
    assert bodies(client, name) == [{"inner": {"inner": 1}}]


def test_a_copy_past_a_limit_fails_only_its_own_send(client, amqp, name):
    client.send("ok", f"repeat@{name}")
    with pytest.raises(TooLarge, match="a handler changed, the body has 3003 bytes"):
        client.send("x" * 1001, f"repeat@{name}")
    amqp.confirm_delivery()
    with pytest.raises(pika.exceptions.NackError):
        amqp.basic_publish("repeat", name, b"x" * 1001)
    assert bodies(client, name) == ["okokok"]


def test_an_amqp_senders_other_properties_arrive_as_they_were_and_a_removed_header_is_not_stored(
    server, client, amqp, name
):
    sent = {"content_type": "application/vnd.order+json", "message_id": "m", "timestamp": 7, "user_id": "guest"}
    amqp.confirm_delivery()
    amqp.basic_publish(
        "split", name, json.dumps(ORDER), pika.BasicProperties(headers={"token": "s3cret", "n": 1}, **sent)
    )
    assert not any(b"s3cret" in each for each in server.redis().lrange(f"redmq:channel:{{/:{name}.public}}", 0, -1))
    _, properties, body = amqp.basic_get(f"{name}.public")
    assert (json.loads(body), vars(properties)) == ({"total": 5}, vars(pika.BasicProperties(headers={"n": 1}, **sent)))
    _, properties, body = amqp.basic_get(f"{name}.rich")
    assert (body, properties.headers) == (json.dumps(ORDER).encode(), {"token": "s3cret", "n": 1, "tier": "gold"})


def test_headers_that_did_not_change_keep_their_bytes():
    kept = [(b"short", Encoded(b"s\0\1")), (b"single", Encoded(b"f" + struct.pack(">f", 0.5)))]
    message = Message.of(b"", {"short": 1, "single": 0.5, "flag": 1})
    sent = join_properties({"headers": join_table([*kept, (b"flag", Encoded(b"b\1"))]), "app_id": b"\xff"})
    content = Content("", "", b"", headers=message._send.headers, properties=sent)
    copy = message.replace(headers={**message.headers, "flag": True})._copy
    wanted = join_properties({"headers": join_table([*kept, ("flag", True)]), "app_id": b"\xff"})
    assert changed_content(content, copy).properties == wanted


def test_a_body_of_another_kind_gets_its_content_type(amqp, name):
    amqp.confirm_delivery()
    amqp.basic_publish("parse", name, b"12", pika.BasicProperties(content_type="x/digits", content_encoding="odd"))
    _, properties, body = amqp.basic_get(name)
    assert (body, properties.content_type, properties.content_encoding) == (b'{"n":12}', "application/json", None)


def test_a_rejection_reaches_each_kind_of_sender_and_is_no_error_of_the_handlers(server, client, amqp, name):
    before = row(client.handlers(), "split")
    with pytest.raises(Rejected, match="^an order needs a total$"):
        client.send({}, f"split@{name}")
    amqp.basic_publish("split", name, b"{}", JSON)
    [kept] = wait_until(lambda: failed(client, name))
    assert kept.deaths[0].error == "an order needs a total"
    amqp.confirm_delivery()
    with pytest.raises(pika.exceptions.NackError):
        amqp.basic_publish("split", name, b"{}", JSON)
    amqp.basic_publish("split", name, json.dumps(ORDER), JSON)
    after = row(client.handlers(), "split")
    assert (after["errors"], after["rejected"]) == (before["errors"], before["rejected"] + 3)


def test_a_copy_that_a_full_channel_refused_is_kept_as_it_was_changed(client, amqp, name):
    client.channel(f"{name}.public", max_length=0)
    amqp.basic_publish("split", name, json.dumps(ORDER), JSON)
    assert [each.body for each in wait_until(lambda: failed(client, name))] == [{"total": 5}]


def test_a_dead_letter_is_changed_by_the_handler_of_its_address(client, name):
    source = client.channel(name, dead_letter=f"split@{name}")
    client.send(ORDER, name)
    source.receive(timeout=30).reject()
    wait_until(lambda: any(each["name"] == f"{name}.public" and each["ready"] for each in client.channels()))
    assert (bodies(client, f"{name}.public"), bodies(client, f"{name}.plain")) == ([{"total": 5}], [ORDER])


def test_changing_the_body_in_place_fails_the_send(client, name):
    with pytest.raises(RouteError, match=r"changed message\.body in place.*message\.replace"):
        client.send(ORDER, f"careless@{name}")


def test_explain_shows_copies_rejections_and_tracebacks_and_counts_nothing(server, client, name):
    before = client.handlers()
    copies = {each["name"]: each["message"] for each in client.explain(f"split@{name}", ORDER)["destinations"]}
    assert copies[f"{name}.plain"] is None
    assert copies[f"{name}.public"] == {"kind": "json", "size": 11, "body": {"total": 5}, "headers": {}}
    rejection, failure = client.explain("split@a", {}), client.explain("parse@a", "x")
    assert (rejection["code"], rejection["error"], rejection["traceback"]) == (
        "REJECTED",
        "an order needs a total",
        None,
    )
    assert "changers.py" in failure["traceback"] and "int(message.body)" in failure["traceback"]
    assert client.handlers() == before

    client.add_user(name, "secret")
    client.grant(name, configure=".*", write=".*", read="split|parse")
    with Client(server.url.replace("//", f"//{name}:secret@")) as sender:
        assert sender.explain("parse@a", "x")["traceback"] is None
        assert {each["message"]["body"] for each in sender.explain("split@a", ORDER)["destinations"][1:]} == {None}


def test_the_example_that_validates(client, name):
    client.declare_exchange(name, "orders")
    client.bind(f"{name}@", channel=name)
    client.send(good := {"id": "A-1", "total": 5, "email": "ann@example.com"}, f"{name}@")
    with pytest.raises(Rejected, match="total"):
        client.send(good | {"total": -5}, f"{name}@")
    assert bodies(client, name) == [good]


def test_the_example_that_redacts(client, name):
    client.declare_exchange(name, "redact")
    client.bind(f"{name}@", channel=f"{name}.billing")
    client.bind(f"{name}@email, card", channel=f"{name}.analytics")
    client.send(order := {"total": 5, "card": "4111", "people": [{"email": "a@b", "city": "Oslo"}]}, f"{name}@")
    assert bodies(client, f"{name}.billing") == [order]
    assert bodies(client, f"{name}.analytics") == [{"total": 5, "people": [{"city": "Oslo"}]}]


def test_the_example_of_a_canary_whose_share_is_changed_in_place(client, name):
    def share(**arguments):
        client.declare_exchange(name, "canary", **arguments)
        for side in ("stable", "canary"):
            client.bind(f"{name}@{side}", channel=f"{name}.{side}")
            client.purge(f"{name}.{side}")
        client.send_many((n, f"{name}@", {"group": f"customer-{n}"}) for n in range(400))
        return row(client.channels(), f"{name}.canary")["ready"] / 4

    assert 5 < share(arguments={"percent": 10}) < 15
    assert 40 < share(arguments={"percent": "50"}) < 60
    with pytest.raises(ValueError, match="percent must be"):
        share(arguments={"percent": 200})
    assert 40 < share() < 60
    assert share(arguments={}) == 0
