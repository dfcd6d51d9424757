"""Spans, and their context on its way to and from AMQP clients."""

import pika
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from redmq_client import AsyncClient, Unroutable

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
FOREIGN = f"00-{TRACE}-{SPAN}-01"


@pytest.fixture
def spans(monkeypatch):
    """The finished spans whose names start with a word. A provider that was set for good would trace every test."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return lambda word: [span for span in exporter.get_finished_spans() if span.name.startswith(word)]


def test_with_no_provider_nothing_is_added_to_a_message(client, name):
    client.send(1, name)
    assert client.peek(name)[0].headers == {}


def test_a_messages_span_follows_its_send_and_ends_with_its_settlement(client, name, spans):
    with client.channel(name) as channel:
        receipt = channel.send(b"abc", name, headers={"own": 1})
        message = channel.receive(10)
        assert not spans("process")
        message.ack()
    (sent,), (processed,) = spans("send"), spans("process")
    assert (sent.name, sent.kind) == (f"send {name}", SpanKind.PRODUCER)
    assert (processed.name, processed.kind) == (f"process {name}", SpanKind.CONSUMER)
    assert processed.parent.span_id == processed.links[0].context.span_id == sent.context.span_id
    assert message.headers.keys() == {"own", "traceparent"}
    for span in sent, processed:
        assert span.attributes["messaging.system"] == "redmq"
        assert span.attributes["messaging.destination.name"] == name
        assert span.attributes["messaging.message.id"] == receipt.id
        assert span.attributes["messaging.message.body.size"] == 3


def test_what_a_callback_sends_is_part_of_the_same_trace(client, name, spans):
    def forward(message):
        client.send(2, f"{name}.next")
        channel.stop()
        raise KeyError("sku")

    with client.channel(name) as channel:
        channel.send(1, name)
        channel.consume(forward)
    (first, second), (processed,) = spans("send"), spans("process")
    assert second.parent.span_id == processed.context.span_id
    assert second.context.trace_id == first.context.trace_id
    assert (processed.status.status_code, processed.attributes["error.type"]) == (StatusCode.ERROR, "KeyError")
    assert len(processed.events) == 1


def test_a_messages_span_is_current_in_its_with_block(server, other, name, spans, loop_thread):
    async def work():
        async with AsyncClient(server.url) as client, await client.channel(name).receive(10):
            inside = trace.get_current_span()
        return inside, trace.get_current_span()

    other.send_many([(1, name), (2, name)])
    with other.channel(name).receive(10):
        blocking = trace.get_current_span()
    awaited, after = loop_thread.call(work)
    assert [span.context for span in spans("process")] == [blocking.context, awaited.context]
    assert after is trace.get_current_span() is trace.INVALID_SPAN


def test_send_many_is_one_span_and_keeps_a_context_that_an_item_brings(client, name, spans):
    client.send_many([(1, name), (2, name, {"headers": {"traceparent": FOREIGN}}), (3, name)])
    (sent,) = spans("send")
    assert (sent.name, sent.attributes["messaging.batch.message_count"]) == (f"send {name}", 3)
    parents = [message.headers["traceparent"].split("-")[2] for message in client.peek(name)]
    assert parents == [f"{sent.context.span_id:016x}", SPAN, f"{sent.context.span_id:016x}"]


def test_a_send_that_fails_says_so(client, name, spans):
    with pytest.raises(Unroutable):
        client.send(1, f"direct@{name}")
    (sent,) = spans("send direct")
    assert sent.attributes["error.type"].endswith(".Unroutable")


def test_the_context_crosses_to_and_from_amqp(server, other, name, spans):
    with other.channel(name) as channel, pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
        amqp = connection.channel()
        channel.send(1, name)
        headers = amqp.basic_get(name, auto_ack=True)[1].headers
        assert headers["traceparent"].split("-")[2] == f"{spans('send')[0].context.span_id:016x}"
        for value in FOREIGN, 17:
            amqp.basic_publish("", name, b"", pika.BasicProperties(headers={"traceparent": value}))
            channel.receive(10).ack()
    foreign, garbled = spans("process")
    assert (foreign.context.trace_id, foreign.parent.span_id) == (int(TRACE, 16), int(SPAN, 16))
    assert garbled.parent is None
