"""Declaring, binding and deleting."""


def exchanges_are_declared_again_only_as_they_are(lab):
    channel = lab.channel()
    same = {"exchange": "~x", "type": "direct", "durable": True}
    channel.attempt("exchange.declare", **same)
    for change in (
        {},
        {"type": "topic"},
        {"durable": False},
        {"auto_delete": True},
        {"internal": True},
        {"arguments": {"alternate-exchange": "other"}},
        {"arguments": {"anything": 1}},
        {"type": "topic", "passive": True},
        {},
    ):
        channel.attempt("exchange.declare", **same | change)


def reserved_and_unknown_exchanges(lab):
    channel = lab.channel()
    channel.queue("~q")
    for name in ("amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match", "amq.missing", "~missing", ""):
        channel.attempt("exchange.declare", exchange=name, passive=True)
    channel.attempt("exchange.declare", exchange="amq.direct", type="direct", durable=True)
    channel.attempt("exchange.declare", exchange="amq.direct", type="topic", durable=True)
    channel.attempt("exchange.declare", exchange="amq.mine", type="direct")
    channel.attempt("exchange.declare", exchange="", type="direct", durable=True)
    channel.attempt("exchange.declare", exchange="~x", type="nonsense")
    channel.attempt("exchange.declare", exchange="~x", type="direct", arguments={"alternate-exchange": 5})
    channel.attempt("exchange.declare", exchange="~x", passive=True)
    for name in ("", "amq.direct", "~missing"):
        channel.attempt("exchange.delete", exchange=name)
    for method in ("queue.bind", "queue.unbind"):
        channel.attempt(method, queue="~q", exchange="", routing_key="k")
    channel.attempt("exchange.bind", source="", destination="amq.direct")
    channel.attempt("exchange.bind", source="amq.direct", destination="")


def deleting_an_exchange_removes_its_bindings(lab):
    channel = lab.channel()
    channel.exchange("~x", "fanout")
    channel.queue("~q")
    channel.bind("~q", "~x")
    channel.attempt("exchange.delete", exchange="~x", if_unused=True)
    channel.attempt("exchange.delete", exchange="~x")
    channel.exchange("~x", "fanout")
    channel.publish("", "lost", exchange="~x")
    channel.drain("~q")
    channel.attempt("exchange.delete", exchange="~x", if_unused=True)


def an_auto_delete_exchange_goes_with_its_last_binding(lab):
    channel = lab.channel()
    for name in ("~x", "~y"):
        channel.exchange(name, "direct", auto_delete=True)
    channel.queue("~q")
    for key in "ab":
        channel.bind("~q", "~x", key)
    channel.bind("~q", "~y")
    for key in "ab":
        channel.call("queue.unbind", queue="~q", exchange="~x", routing_key=key)
        channel.attempt("exchange.declare", exchange="~x", passive=True)
    channel.call("queue.delete", queue="~q")
    channel.attempt("exchange.declare", exchange="~y", passive=True)


def queues_are_declared_again_only_as_they_are(lab):
    channel = lab.channel()
    channel.queue("~q", durable=True)
    for change in (
        {},
        {"durable": False},
        {"auto_delete": True},
        {"exclusive": True},
        {"arguments": {"x-message-ttl": 1000}},
        {"arguments": {"x-max-priority": 5}},
        {"arguments": {"x-queue-type": "quorum"}},
        {"arguments": {"x-queue-type": "classic"}},
        {"arguments": {"anything": 1}},
        {"durable": False, "passive": True},
        {},
    ):
        channel.attempt("queue.declare", **{"queue": "~q", "durable": True} | change)
    channel.queue("~t", {"x-message-ttl": 1000})
    for arguments in ({}, {"x-message-ttl": 2000}, {"x-message-ttl": 1000}):
        channel.attempt("queue.declare", queue="~t", arguments=arguments)


def a_refused_declare_creates_nothing(lab):
    channel = lab.channel()
    for arguments in (
        {"x-message-ttl": -1},
        {"x-message-ttl": "1000"},
        {"x-message-ttl": 1.5},
        {"x-expires": 0},
        {"x-max-length": -1},
        {"x-max-length-bytes": True},
        {"x-max-priority": 256},
        {"x-overflow": "explode"},
        {"x-dead-letter-exchange": 5},
        {"x-dead-letter-routing-key": "k"},
        {"x-single-active-consumer": 1},
        {"x-queue-type": "nonsense"},
        {"x-queue-type": "quorum"},
    ):
        channel.attempt("queue.declare", queue="~q", arguments=arguments)
    quorum = {"durable": True, "arguments": {"x-queue-type": "quorum"}}
    channel.attempt("queue.declare", queue="~q", exclusive=True, **quorum)
    channel.attempt("queue.declare", queue="~q", auto_delete=True, **quorum)
    channel.attempt("queue.declare", queue="", **quorum)
    channel.attempt("queue.declare", queue="amq.mine")
    channel.attempt("queue.declare", queue="~q", passive=True)


def the_broker_names_a_queue_and_remembers_the_last(lab):
    channel = lab.channel()
    channel.attempt("basic.get", queue="")
    channel.attempt("queue.declare", queue="", passive=True)
    name = channel.attempt("queue.declare", queue="", exclusive=True).fields["queue"]
    channel.attempt("queue.declare", queue=name, passive=True)
    channel.exchange("~x", "direct")
    channel.attempt("queue.bind", queue="", exchange="~x")
    channel.publish(name, "keyed by the queue's name", exchange="~x")
    channel.drain("")
    channel.attempt("queue.purge", queue="")
    channel.attempt("queue.declare", queue=name, exclusive=True)


def any_text_names_a_queue(lab):
    channel = lab.channel()
    for name in ("~ünï/cødé {x}:%@", "~" + "n" * 245):
        queue = channel.queue(name)
        channel.publish(queue, "x")
        lab.note(f"{queue!r} -> {channel.ask('basic.get', queue=name, no_ack=True).name}")


def an_exclusive_queue_is_its_connections_alone(lab):
    owner, other = lab.channel(), lab.channel()
    owner.queue("~q", exclusive=True)
    owner.attempt("queue.declare", queue="~q")
    other.attempt("queue.declare", queue="~q", exclusive=True)
    other.attempt("queue.declare", queue="~q", passive=True)
    for method in ("basic.get", "basic.consume", "queue.purge", "queue.delete"):
        other.attempt(method, queue="~q")
    other.attempt("queue.bind", queue="~q", exchange="amq.direct")
    other.publish("~q", "anyone may publish")
    sibling = owner.connection.channel()
    owner.close()
    sibling.wait_for("~q", 1)
    sibling.drain("~q")
    owner.connection.drop()
    other.wait_for("~q")


def an_exclusive_name_is_free_once_the_close_is_answered(lab):
    channel = lab.channel()
    for _ in range(10):
        channel.call("queue.declare", queue="~q", exclusive=True)
        channel.publish("~q", "x")
        channel.connection.close()


def an_auto_delete_queue_goes_with_its_last_consumer(lab):
    channel = lab.channel()
    channel.queue("~q", auto_delete=True)
    channel.get("~q")
    channel.close()
    for tag in "ab":
        channel.consume("~q", tag)
    channel.call("basic.cancel", consumer_tag="a")
    channel.attempt("queue.declare", queue="~q", passive=True)
    channel.call("basic.cancel", consumer_tag="b")
    channel.wait_for("~q")
    channel.queue("~q", auto_delete=True)
    channel.consume("~q")
    channel.connection.drop()
    channel.wait_for("~q")


def purge_and_delete_count_what_is_ready(lab):
    channel, holder = lab.channel(), lab.channel()
    channel.queue("~q")
    channel.publish("~q", *range(4))
    channel.wait_for("~q", 4)
    holder.get("~q", no_ack=False)
    channel.attempt("queue.delete", queue="~q", if_empty=True)
    channel.attempt("queue.purge", queue="~q")
    holder.close()
    channel.wait_for("~q", 1)
    holder.consume("~q")
    holder.expect()
    channel.attempt("queue.delete", queue="~q", if_unused=True)
    holder.close()
    channel.wait_for("~q", 1, 0)
    channel.attempt("queue.delete", queue="~q", if_unused=True)
    channel.attempt("queue.delete", queue="~q")
    channel.attempt("queue.purge", queue="~q")
    channel.attempt("queue.declare", queue="~q")


def bindings_need_both_ends(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.exchange("~x", "headers")
    for method in ("queue.bind", "queue.unbind"):
        channel.attempt(method, queue="~missing", exchange="~x")
        channel.attempt(method, queue="~q", exchange="~missing")
    for method in ("exchange.bind", "exchange.unbind"):
        channel.attempt(method, source="~missing", destination="~x")
        channel.attempt(method, source="~x", destination="~missing")
    channel.attempt("queue.unbind", queue="~q", exchange="~x", routing_key="never bound")
    channel.attempt("queue.bind", queue="~q", exchange="~x", arguments={"x-match": "most"})


def bindings_that_differ_only_in_arguments_are_two(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.exchange("~x", "direct")
    for arguments in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2}):
        channel.bind("~q", "~x", "k", arguments)
    for arguments in ({}, {"a": 1, "b": 2}, {"a": 2}):
        channel.call("queue.unbind", queue="~q", exchange="~x", routing_key="k", arguments=arguments)
        channel.publish("k", "once", exchange="~x")
        channel.drain("~q")


def exchanges_bind_to_exchanges_even_in_a_ring(lab):
    channel = lab.channel()
    channel.exchange("~a", "topic")
    channel.exchange("~b", "fanout", internal=True)
    channel.queue("~q")
    channel.call("exchange.bind", source="~a", destination="~b", routing_key="in.#")
    channel.call("exchange.bind", source="~b", destination="~a")
    channel.bind("~q", "~b")
    channel.bind("~q", "~a", "*.both")
    for key in ("in.one", "out", "in.both"):
        channel.publish(key, key, exchange="~a")
    channel.get("~q")
    channel.drain("~q")
    channel.call("exchange.unbind", source="~a", destination="~b", routing_key="in.#")
    channel.publish("in.one", "unbound", exchange="~a")
    channel.drain("~q")
    channel.publish("k", "x", exchange="~b")
    channel.outcome("publish to an internal exchange")


def no_wait_gets_no_reply(lab):
    channel = lab.channel()
    lab.queues.add("~q")
    channel.send("exchange.declare", exchange="~x", type="fanout", no_wait=True)
    channel.send("exchange.declare", exchange="~y", type="fanout", no_wait=True)
    channel.send("queue.declare", queue="~q", no_wait=True)
    channel.send("queue.bind", queue="~q", exchange="~y", no_wait=True)
    channel.send("exchange.bind", source="~x", destination="~y", no_wait=True)
    channel.publish("", "purged", exchange="~x")
    channel.send("queue.purge", queue="~q", no_wait=True)
    channel.publish("", "kept", exchange="~x")
    channel.send("exchange.unbind", source="~x", destination="~y", no_wait=True)
    channel.publish("", "unbound", exchange="~x")
    channel.send("basic.consume", queue="~q", consumer_tag="c", no_ack=True, no_wait=True)
    channel.expect()
    channel.send("basic.cancel", consumer_tag="c", no_wait=True)
    channel.send("exchange.delete", exchange="~x", no_wait=True)
    channel.send("queue.delete", queue="~q", no_wait=True)
    channel.attempt("queue.declare", queue="~q", passive=True)
    channel.attempt("exchange.declare", exchange="~x", passive=True)


def line_breaks_are_taken_out_of_names(lab):
    channel = lab.channel()
    lab.queues.add("~q")
    channel.attempt("queue.declare", queue="~\r\nq\n")
    channel.attempt("queue.declare", queue="~q\n", passive=True)
    channel.attempt("exchange.declare", exchange="~x\n", type="direct")
    channel.attempt("exchange.declare", exchange="~x\r", passive=True)
    channel.attempt("exchange.bind", destination="~x\r", source="amq.direct\n", routing_key="~")
    channel.attempt("queue.bind", queue="~q\r", exchange="~\nx", routing_key="a\nb")
    channel.publish("a\nb", "kept in the key", exchange="~x")
    channel.publish("ab", "routed nowhere", exchange="~x")
    channel.wait_for("~q", 1)
    channel.attempt("basic.get", queue="~q\n")
    channel.attempt("basic.consume", queue="~q\n", consumer_tag="c", no_ack=True)
    channel.quiet()
    channel.attempt("queue.unbind", queue="~q\r", exchange="~\nx", routing_key="a\nb")
    channel.attempt("queue.purge", queue="~q\n")
    channel.attempt("exchange.delete", exchange="~x\n")
    channel.attempt("exchange.declare", exchange="~x", passive=True)
    channel.attempt("queue.delete", queue="~q\n")
    channel.attempt("queue.declare", queue="~q", passive=True)


def an_exchange_may_have_the_name_of_a_type(lab):
    channel = lab.channel()
    channel.queue("~q")
    for name, kind in (("broadcast", "fanout"), ("channel", "direct"), ("hash", "topic"), ("fanout", "direct")):
        channel.attempt("exchange.declare", exchange=name, type=kind)
        channel.attempt("exchange.declare", exchange=name, type="headers")
        channel.bind("~q", name, "key")
        for key in ("key", "other"):
            channel.publish(key, f"{name} {key}", exchange=name)
        channel.drain("~q")
        channel.attempt("exchange.delete", exchange=name)
