"""Well-formed frames, and seeded ways to damage them."""

from redmq_server.protocols.amqp.codec import frames
from redmq_server.protocols.amqp.codec.frames import method_frame
from tests.protocols.amqp.scenarios.publishing import EVERY_TYPE
from tests.protocols.amqp.wire import pack_properties, publish_frames


def conversation(name):
    """The steps of a client that uses most of the protocol on channel 1."""
    arguments = {"x-message-ttl": 5000, "x-max-length": 10, "x-dead-letter-exchange": name, "more": [{"a": 1.5}]}
    properties = pack_properties(
        content_type="application/json",
        headers=EVERY_TYPE | {"CC": [name], "BCC": ["b"], "x-delay": 1, "x-death": [{"queue": name, "count": 1}]},
        priority=3,
        reply_to="r",
        expiration="1000",
        user_id="guest",
    )
    return [
        method_frame(1, "exchange.declare", exchange=name, type="headers", arguments={"alternate-exchange": "a"}),
        method_frame(1, "queue.declare", queue=name, arguments=arguments),
        method_frame(1, "queue.bind", queue=name, exchange=name, arguments={"x-match": "any"} | EVERY_TYPE),
        method_frame(1, "exchange.bind", source=name, destination=name, routing_key="a.#"),
        method_frame(1, "confirm.select"),
        method_frame(1, "basic.qos", prefetch_count=5, shared=True),
        publish_frames(1, b"hello", properties, exchange=name, mandatory=True),
        publish_frames(1, b"", routing_key=name),
        frames.HEARTBEAT_FRAME + publish_frames(1, b"again", properties, routing_key=name),
        method_frame(1, "basic.get", queue=name),
        method_frame(1, "basic.nack", delivery_tag=0, multiple=True),
        method_frame(1, "basic.consume", queue=name, consumer_tag="c", arguments={"x-priority": 1}),
        method_frame(1, "basic.recover", requeue=True),
        method_frame(1, "basic.ack", delivery_tag=0, multiple=True),
        method_frame(1, "basic.cancel", consumer_tag="c"),
        method_frame(1, "queue.purge", queue=name),
    ]


def mangle(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(len(data) + 1)
        match chance.randrange(8):
            case 0:
                del data[at : at + chance.randint(1, 8)]
            case 1:
                data[at:at] = chance.randbytes(chance.randint(1, 8))
            case 2:
                data[at : at + 4] = chance.choice([b"\xff" * 4, bytes(4), b"\x7f\xff\xff\xff"])
            case _:
                data[at : at + 1] = chance.randbytes(1)
    return bytes(data)
