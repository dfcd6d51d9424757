"""What sets a request apart from other sends: it expires when its caller gives up, and its failure is a reply."""

from msgspec import Raw
from msgspec.structs import replace

from redmq_client.core.sender import Sender
from redmq_client.protocol.envelope import Content, Extras, Send, decode_headers
from redmq_client.protocol.errors import RemoteError
from redmq_client.protocol.wire import encode

# On a reply that is a failure. Its value is the exception's class, and the body is the error's text.
ERROR_HEADER = "x-remote-error"


def is_awaited(content: Content) -> bool:
    """Whether a caller may be waiting for it. A dead letter's has had its answer, or has given up."""
    return content.request and not content.deaths


def tell_failure(sender: Sender, request: Content, error: object, text: str | None) -> None:
    """Reply without waiting. The traceback stays with the dead letter, since the caller may have no right to it."""
    if request.reply_to:
        headers = Raw(encode({ERROR_HEADER: type(error).__name__ if isinstance(error, BaseException) else ""}))
        reply = Send("", request.reply_to, (text or "the request was rejected").encode(), "text", None, headers)
        sender.post(replace(reply, extras=Extras(mandatory=False, correlation_id=request.correlation_id)))


def check_reply(reply: Content) -> None:
    if reply.headers and (exception := decode_headers(reply.headers).get(ERROR_HEADER)) is not None:
        raise RemoteError(reply.body.decode(errors="replace"), str(exception) or None)
