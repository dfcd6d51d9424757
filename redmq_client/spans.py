"""Spans by OpenTelemetry's conventions for messaging. Only a program that is being traced imports this."""

import contextlib
from collections.abc import Iterator
from typing import Any

from msgspec import Raw
from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from redmq_client.interruptions import is_failure
from redmq_client.protocol.envelope import Content, Element, Send, decode_headers
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_client.protocol.wire import Nack, encode
from redmq_client.url import Host

Attributes = dict[str, Any]


class OpenTelemetry:
    def __init__(self, provider: trace.TracerProvider, host: Host) -> None:
        self._tracer = provider.get_tracer("redmq_client")
        self._common = {"messaging.system": "redmq", "server.address": host.name, "server.port": host.port}

    @contextlib.contextmanager
    def sending(self, send: Send | None) -> Iterator["SendSpan"]:
        attributes = self._operation("send")
        if send:
            attributes |= _destination(_sent_to(send)) | _message(send, send.extras)
        span = self._tracer.start_span(_name(attributes), kind=SpanKind.PRODUCER, attributes=attributes)
        sending = SendSpan(span, many=send is None)
        try:
            yield sending
        except Exception as error:
            _record_failure(span, error)
            raise
        finally:
            sending.name_destination()
            span.end()

    def processing(self, source: str, element: Element, origin: Any, needs_ack: bool) -> "TracedOrigin":
        content = element.content
        attributes = self._operation("process") | _destination(source) | _message(content, content)
        attributes |= {"messaging.message.id": element.id.hex(), "messaging.redmq.attempt": element.failures + 1}
        carried = {name: value for name, value in decode_headers(content.headers).items() if isinstance(value, str)}
        sent = propagate.extract(carried)
        creation, ambient = (trace.get_current_span(each).get_span_context() for each in (sent, None))
        # The sender's span is the parent, so that one trace shows the message's whole way.
        parent = sent if creation.is_valid else None
        links = [Link(each) for each in (creation, ambient) if each.is_valid] if parent else []
        span = self._tracer.start_span(_name(attributes), parent, SpanKind.CONSUMER, attributes, links)
        traced = TracedOrigin(origin, ProcessSpan(span, trace.set_span_in_context(span, parent)))
        if not needs_ack:
            traced.span.end()
        return traced

    def _operation(self, name: str) -> Attributes:
        return {**self._common, "messaging.operation.name": name, "messaging.operation.type": name}


class SendSpan:
    def __init__(self, span: Span, many: bool) -> None:
        self._span = span
        self._many = many
        self._count = 0
        self._destinations: set[str] = set()
        self._carrier: dict[str, str] = {}
        propagate.inject(self._carrier, trace.set_span_in_context(span))

    def stamp(self, sends: list[Send]) -> None:
        given = stamped = None
        for send in sends:
            # A run of sends shares one encoding of its headers.
            if stamped is None or send.headers is not given:
                given = send.headers
                stamped = self._with_context(given)
            send.headers = stamped
        if self._many:
            self._count += len(sends)
            self._span.set_attribute("messaging.batch.message_count", self._count)
            if len(self._destinations) < 2:
                self._destinations.update(map(_sent_to, sends))

    def stored(self, message_id: str) -> None:
        self._span.set_attribute("messaging.message.id", message_id)

    def _with_context(self, encoded: Raw) -> Raw:
        """A context that the application has put there itself is kept, and linked to."""
        headers = decode_headers(encoded)
        if isinstance(own := headers.get("traceparent"), str):
            creation = trace.get_current_span(propagate.extract({"traceparent": own})).get_span_context()
            if creation.is_valid:
                self._span.add_link(creation)
            return encoded
        return Raw(encode(self._carrier | headers)) if self._carrier else encoded

    def name_destination(self) -> None:
        """A batch has a destination only if all its messages share it."""
        if len(self._destinations) == 1:
            attributes = _destination(*self._destinations)
            self._span.set_attributes(attributes)
            self._span.update_name(_name({"messaging.operation.name": "send", **attributes}))


class ProcessSpan:
    def __init__(self, span: Span, within: context.Context) -> None:
        self._span = span
        self._within = within
        self._tokens: list[Any] = []
        self._ended = False

    def enter(self) -> None:
        self._tokens.append(context.attach(self._within))

    def leave(self, error: BaseException | None) -> None:
        context.detach(self._tokens.pop())
        if is_failure(error):
            self.fail(error)
        self.end()

    def fail(self, cause: object) -> None:
        if not self._ended:
            _record_failure(self._span, cause)

    def end(self) -> None:
        if not self._ended and not self._tokens:
            self._ended = True
            self._span.end()


class TracedOrigin:
    def __init__(self, origin: Any, span: ProcessSpan) -> None:
        self._origin = origin
        self.span = span

    def __getattr__(self, name: str) -> Any:
        return getattr(self._origin, name)

    def ack(self, tag: int, urgent: bool) -> None:
        self.span.end()
        self._origin.ack(tag, urgent)

    def settle(self, nack: Nack) -> None:
        self.span.end()
        self._origin.settle(nack)


def _sent_to(send: Send) -> str:
    """A key may differ for each message, which a span's name should not."""
    return send.key if send.exchange in ("", "channel") else send.exchange


def _destination(name: str) -> Attributes:
    attributes: Attributes = {"messaging.destination.name": name}
    if name.startswith((PRIVATE_PREFIX, "amq.gen-", "amq.rabbitmq.reply-to")):
        attributes |= {"messaging.destination.temporary": True, "messaging.destination.anonymous": True}
    return attributes


def _message(message: Send | Content, extras: Any) -> Attributes:
    attributes = {
        "messaging.message.body.size": len(message.body),
        "messaging.message.conversation_id": extras and extras.correlation_id,
        "messaging.redmq.key": message.key,
        "messaging.redmq.group": extras and extras.group,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _name(attributes: Attributes) -> str:
    operation: str = attributes["messaging.operation.name"]
    named = "messaging.destination.name" in attributes and "messaging.destination.anonymous" not in attributes
    return f"{operation} {attributes['messaging.destination.name']}" if named else operation


def _record_failure(span: Span, cause: object) -> None:
    if isinstance(cause, BaseException):
        kind = type(cause)
        span.record_exception(cause)
        span.set_attribute("error.type", f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."))
    else:
        span.set_attribute("error.type", "_OTHER")
    span.set_status(StatusCode.ERROR, str(cause))
