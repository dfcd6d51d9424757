"""What a scenario works with: connections and channels that write down all that the broker says.

A `~` in a name stands for a prefix of the scenario's own. A channel or connection that the broker has closed opens
again when it is next used. What comes unasked, such as a delivery, is written down only when `expect` takes it or the
scenario ends, since brokers may interleave it with replies as they like.
"""

import time
import uuid
from collections import deque

from tests.protocols.amqp.transcript import MADE_UP, show_event, show_fields
from tests.protocols.amqp.wire import END_OF_STREAM, Event, Wire, pack_properties, publish_frames

UNASKED = {"basic.deliver", "basic.return", "basic.ack", "basic.nack", "basic.cancel"}
CLOSING = {"channel.close", "connection.close", END_OF_STREAM.name}
# How long something that should not happen is given to happen.
QUIET_SECONDS = 0.1


class Lab:
    def __init__(self, port, **settings):
        self.port = port
        self._settings = settings
        self.prefix = f"s{uuid.uuid4().hex[:8]}."
        self.lines = []
        self.queues = set()
        self._wires = []
        self._connections = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            if not exception[0]:
                self._finish()
        finally:
            for wire in self._wires:
                wire.drop()

    def _finish(self):
        for connection in self._connections:
            if connection.wire:
                connection.close()
            for channel in connection.channels.values():
                channel.expect(len(channel.unasked))
        lines, self.lines = self.lines, []
        channel = self.channel()
        for queue in self.queues:
            channel.call("queue.delete", queue=queue)
        self.lines = lines

    def note(self, line):
        self.lines.append(MADE_UP.sub(r"\1*", str(line).replace(self.prefix, "~")))

    def see(self, event, label=""):
        self.note(f"{label} -> {show_event(event)}".strip())
        return event

    def expand(self, value):
        if isinstance(value, dict):
            return {name: self.expand(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item) for item in value]
        return value.replace("~", self.prefix) if isinstance(value, str) else value

    def wire(self):
        self._wires.append(Wire(self.port))
        return self._wires[-1]

    def connect(self, **settings):
        self._connections.append(Connection(self, self._settings | settings))
        return self._connections[-1]

    def channel(self, **settings):
        """A channel on a connection of its own."""
        return self.connect(**settings).channel()


class Connection:
    def __init__(self, lab, settings):
        self.lab = lab
        self.wire = None
        self.channels = {}
        self._settings = settings

    def channel(self):
        number = len(self.channels) + 1
        self.channels[number] = Channel(self, number)
        return self.channels[number]

    def open(self):
        if not self.wire:
            self.wire = self.lab.wire()
            assert self.wire.open(**self._settings).name == "connection.open-ok"

    def close(self):
        self.wire.send(0, "connection.close", reply_code=200)
        while self.wire:
            self.pump()

    def drop(self):
        self.wire.drop()
        self.wire = None
        for channel in self.channels.values():
            channel.is_open = False

    def pump(self):
        """Hand the next event to its channel, or to all of them if it ends the connection."""
        event = self.wire.read()
        if event.name.endswith(".close"):
            self.wire.send(event.channel, f"{event.name}-ok")
        if event.channel:
            self.channels[event.channel].receive(event)
            return
        if event.name != "connection.close-ok":
            for channel in self.channels.values():
                if channel.is_open:
                    channel.receive(event)
        self.drop()


class Channel:
    def __init__(self, connection, number):
        self.lab = connection.lab
        self.connection = connection
        self.number = number
        self.is_open = False
        self.unasked = deque()
        self._replies = deque()
        self._unconfirmed = None
        self._published = 0

    def receive(self, event):
        self.is_open = self.is_open and event.name not in CLOSING
        if event.name in ("basic.ack", "basic.nack"):
            # Brokers group confirms as they like, but each tag is settled once.
            last = event.fields["delivery_tag"]
            for tag in [tag for tag in sorted(self._unconfirmed) if event.fields["multiple"] and tag < last] + [last]:
                self._unconfirmed.remove(tag)
                self.unasked.append(Event(self.number, event.name, {"delivery_tag": tag}))
        else:
            (self.unasked if event.name in UNASKED else self._replies).append(event)

    def open(self):
        if not self.is_open:
            while self._replies:
                self.lab.see(self._replies.popleft())
            self.connection.open()
            self.is_open, self._unconfirmed, self._published = True, None, 0
            assert self.ask("channel.open").name == "channel.open-ok"
        return self.connection.wire

    def close(self):
        self.call("channel.close", reply_code=200)
        self.is_open = False

    def send(self, name, /, **fields):
        self.open().send(self.number, name, **self.lab.expand(fields))

    def reply(self):
        while not self._replies:
            self.connection.pump()
        return self._replies.popleft()

    def ask(self, name, /, **fields):
        """Call, and write nothing down."""
        self.send(name, **fields)
        return self.reply()

    def call(self, name, /, **fields):
        """Call, and write the reply down unless it is a plain yes."""
        event = self.ask(name, **fields)
        if event.name != f"{name}-ok" or event.fields:
            self.lab.see(event, name + show_fields(fields))
        return event

    def attempt(self, name, /, **fields):
        """Call, and write the reply down whatever it is."""
        return self.lab.see(self.ask(name, **fields), name + show_fields(fields))

    def set_up(self, name, /, **fields):
        """A call that is not what the scenario is about."""
        event = self.ask(name, **fields)
        assert event.name == f"{name}-ok", event
        return event

    def outcome(self, label):
        """Write down the close that what was just sent has earned."""
        self.lab.see(self.reply(), label)

    def queue(self, queue, arguments=None, **flags):
        self.lab.queues.add(queue)
        return self.set_up("queue.declare", queue=queue, arguments=arguments or {}, **flags).fields["queue"]

    def exchange(self, exchange, kind, arguments=None, **flags):
        self.set_up("exchange.declare", exchange=exchange, type=kind, arguments=arguments or {}, **flags)

    def bind(self, queue, exchange, key="", arguments=None):
        self.set_up("queue.bind", queue=queue, exchange=exchange, routing_key=key, arguments=arguments or {})

    def consume(self, queue, tag="c", **fields):
        self.set_up("basic.consume", queue=queue, consumer_tag=tag, **fields)

    def confirm(self):
        self.set_up("confirm.select")
        self._unconfirmed = set()

    def publish(self, key, *bodies, exchange="", mandatory=False, immediate=False, raw=None, **properties):
        wire = self.open()
        packed = raw or pack_properties(**self.lab.expand(properties))
        fields = self.lab.expand({"exchange": exchange, "routing_key": key})
        fields |= {"mandatory": mandatory, "immediate": immediate}
        bodies = [body if isinstance(body, bytes) else str(body).encode() for body in bodies]
        wire.write(b"".join(publish_frames(self.number, body, packed, wire.frame_max, **fields) for body in bodies))
        if self._unconfirmed is not None:
            self._unconfirmed.update(range(self._published + 1, self._published + 1 + len(bodies)))
            self._published += len(bodies)

    def ack(self, tag, multiple=False):
        self.send("basic.ack", delivery_tag=tag, multiple=multiple)

    def nack(self, tag, multiple=False, requeue=False):
        self.send("basic.nack", delivery_tag=tag, multiple=multiple, requeue=requeue)

    def take(self, count=1):
        """The next events that came unasked, without writing them down."""
        while len(self.unasked) < count:
            assert self.is_open, self._replies
            self.connection.pump()
        return [self.unasked.popleft() for _ in range(count)]

    def expect(self, count=1):
        return [self.lab.see(event) for event in self.take(count)]

    def expect_confirms(self, count):
        for event in sorted(self.take(count), key=lambda event: event.fields["delivery_tag"]):
            self.lab.see(event)

    def sync(self):
        """Return once the broker has handled all that this channel has sent."""
        self.set_up("exchange.declare", exchange="amq.direct", passive=True)

    def quiet(self):
        """Show that nothing more comes."""
        self.sync()
        time.sleep(QUIET_SECONDS)
        self.sync()
        self.expect(len(self.unasked))
        self.lab.note("nothing more")

    def get(self, queue, no_ack=True):
        return self.lab.see(self.ask("basic.get", queue=queue, no_ack=no_ack), queue)

    def drain(self, *queues):
        """Take all that the queues hold, and write down the bodies."""
        for queue in queues:
            bodies = []
            while (event := self.ask("basic.get", queue=queue, no_ack=True)).name == "basic.get-ok":
                bodies.append(event.body.decode() + "*" * event.fields["redelivered"])
            self.lab.note(f"{queue} holds {bodies}" if event.name == "basic.get-empty" else show_event(event))

    def wait_for(self, queue, messages=None, consumers=None):
        """Wait until the queue has these counts or, given none, until it is gone."""
        deadline = time.monotonic() + 30
        while True:
            event = self.ask("queue.declare", queue=queue, passive=True)
            if messages is consumers is None:
                if event.fields.get("reply_code") == 404:
                    return self.lab.note(f"{queue} is gone")
            elif messages in (None, event.fields["message_count"]) and consumers in (
                None,
                event.fields["consumer_count"],
            ):
                return None
            assert time.monotonic() < deadline, event
            time.sleep(0.01)
