"""Opening and closing connections and channels, and frames that break the rules."""

from redmq_server.protocols.amqp.codec import frames
from tests.protocols.amqp.wire import publish_frames


def _opened(lab, **settings):
    wire = lab.wire()
    assert wire.open(**settings).name == "connection.open-ok"
    assert wire.call(1, "channel.open").name == "channel.open-ok"
    return wire


def the_greeting_offers_both_mechanisms_and_the_capabilities(lab):
    start = lab.wire().greet().fields
    lab.note((start["version_major"], start["version_minor"], sorted(start["mechanisms"].split()), start["locales"]))
    lab.note(sorted(start["server_properties"]["capabilities"].items()))
    lab.see(lab.wire().log_in())


def older_headers_for_this_protocol_are_accepted(lab):
    wire = lab.wire()
    wire.write(b"AMQP\x01\x01\x00\x09")
    lab.note(wire.read().name)


def logins(lab):
    lab.see(lab.wire().open(mechanism="AMQPLAIN"), "AMQPLAIN")
    lab.see(lab.wire().open(password="wrong"), "wrong password")
    lab.see(lab.wire().open(user="nobody", mechanism="AMQPLAIN"), "unknown user")
    lab.see(lab.wire().open(password="wrong", capabilities={}), "wrong password, and no wish to be told")
    lab.see(lab.wire().open(vhost="missing"), "unknown virtual host")


def tuning_past_the_offer_is_refused(lab):
    for settings in ({"frame_max": 100}, {"frame_max": 131073}, {"frame_max": 0}, {"channel_max": 2048}):
        lab.note(f"{settings} opens: {lab.wire().open(**settings).name == 'connection.open-ok'}")


def channels_have_their_numbers(lab):
    lab.see(_opened(lab).call(2047, "channel.open"), "the last")
    lab.see(_opened(lab).call(1, "channel.open"), "twice")
    lab.see(_opened(lab).call(2, "basic.qos"), "not open")
    lab.see(_opened(lab).call(0, "basic.qos"), "channel 0")
    lab.see(_opened(lab).call(1, "connection.close"), "a connection's method")
    wire = _opened(lab)
    for name in ("channel.close", "channel.open", "basic.qos"):
        lab.see(wire.call(1, name), name)
    lab.see(wire.call(0, "connection.close"))


def a_closing_channel_ignores_all_but_the_close(lab):
    wire = _opened(lab)
    lab.see(wire.call(1, "basic.get", queue="missing"))
    wire.send(1, "basic.qos")
    wire.write(publish_frames(1, b"x", exchange="missing"))
    lab.see(wire.call(1, "channel.close"), "closes cross")
    wire.send(1, "channel.close-ok")
    lab.see(wire.call(1, "channel.open"))


def rare_methods(lab):
    channel = lab.channel()
    channel.attempt("channel.flow", active=True)
    channel.attempt("channel.flow", active=False)
    channel.attempt("access.request")
    channel.attempt("basic.qos", prefetch_size=10)
    channel.attempt("basic.recover", requeue=False)
    channel.attempt("queue.declare-ok")
    channel.attempt("basic.get-empty")
    channel.attempt("channel.flow-ok")
    channel.publish("k", "x", immediate=True)
    channel.outcome("immediate")
    lab.see(_opened(lab).call(0, "connection.update-secret", new_secret=b"guest", reason="test"))
    lab.see(_opened(lab).call(0, "connection.open", virtual_host="/"), "open again")


def frames_out_of_order(lab):
    publish = frames.method_frame(1, "basic.publish")
    header = frames.header_frame(1, b"\0\0", 4)
    body = frames.frame(frames.BODY, 1, b"body")
    for label, data in {
        "a header alone": header,
        "a body alone": body,
        "a method for a header": publish + frames.method_frame(1, "basic.qos"),
        "a body for a header": publish + body,
        "two headers": publish + header + header,
        "a method for a body": publish + header + frames.method_frame(1, "basic.qos"),
    }.items():
        wire = _opened(lab)
        wire.write(data)
        lab.note(f"{label} -> {wire.read().fields['reply_code']}")


def malformed_frames(lab):
    for label, data in {
        "too large": frames.frame(frames.BODY, 1, bytes(5000)),
        "a wrong end": frames.method_frame(1, "basic.qos")[:-1] + b"\0",
        "an unknown type": frames.frame(7, 1, b""),
        "fields cut short": frames.frame(frames.METHOD, 1, b"\0\x3c\0\x0a\0"),
        "a name that is not UTF-8": frames.method_frame(1, "queue.declare", queue=b"\xff"),
    }.items():
        wire = _opened(lab, frame_max=4096)
        wire.write(data)
        lab.note(f"{label} -> {wire.read().fields['reply_code']}")


def content_may_interleave_across_channels(lab):
    connection = lab.connect()
    first, second = connection.channel(), connection.channel()
    first.queue("~a")
    second.queue("~b")
    steps = [
        [
            frames.method_frame(number, "basic.publish", routing_key=lab.expand(queue)),
            frames.header_frame(number, b"\0\0", 4),
            frames.frame(frames.BODY, number, b"%d-" % number),
            frames.HEARTBEAT_FRAME,
            frames.frame(frames.BODY, number, b"ok"),
        ]
        for number, queue in ((1, "~a"), (2, "~b"))
    ]
    connection.wire.write(b"".join(a + b for a, b in zip(*steps, strict=True)))
    first.drain("~a")
    second.drain("~b")


def an_error_spares_the_other_channels(lab):
    connection = lab.connect()
    first, second = connection.channel(), connection.channel()
    second.queue("~q")
    second.consume("~q")
    first.get("~missing")
    first.publish("~q", "still here")
    second.expect()


def what_was_published_before_a_close_is_kept(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.publish("~q", *range(3))
    channel.close()
    channel.publish("~q", *range(3, 6))
    channel.connection.close()
    channel.wait_for("~q", 6)
    channel.drain("~q")


def a_heartbeat_belongs_on_channel_0(lab):
    wire = _opened(lab)
    wire.write(frames.frame(frames.HEARTBEAT, 1, b""))
    lab.see(wire.read())


def frames_are_small_until_they_are_tuned(lab):
    for size in (3900, 4200):
        answer = lab.wire().log_in(capabilities={"padding": "x" * size})
        lab.note(f"{size} bytes are accepted: {answer.name == 'connection.tune'}")


def a_refused_login_says_so_in_known_words(lab):
    lab.note(lab.wire().open(password="wrong").fields["reply_text"][:71])
