"""The patterns that RabbitMQ's tutorials teach, with pika."""

import threading

import pika
import pytest


def receive(channel, queue, count, auto_ack=True):
    found = []
    for method, properties, body in channel.consume(queue, auto_ack=auto_ack, inactivity_timeout=30):
        assert method, f"only {found} came"
        found.append((method, properties, body))
        if len(found) == count:
            break
    return found


def subscribe(channel, exchange, kind, *keys):
    channel.exchange_declare(exchange, kind)
    queue = channel.queue_declare("", exclusive=True).method.queue
    for key in keys:
        channel.queue_bind(queue, exchange, key)
    return queue


def bodies(channel, queue, count):
    return [body for _, _, body in receive(channel, queue, count)]


def test_a_work_queue_skips_a_busy_worker_and_outlives_a_dead_one(broker, connect, name):
    boss, slow, quick = connect(broker), connect(broker), connect(broker)
    boss.queue_declare(name, durable=True)
    for job in "abc":
        boss.basic_publish("", name, job, pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent))
    for worker in (slow, quick):
        worker.basic_qos(prefetch_count=1)

    def work():
        [(method, _, body)] = receive(quick, name, 1, auto_ack=False)
        quick.basic_ack(method.delivery_tag)
        return body, method.redelivered

    assert receive(slow, name, 1, auto_ack=False)[0][2] == b"a"
    assert [work(), work()] == [(b"b", False), (b"c", False)]
    slow.connection.close()
    assert work() == (b"a", True)


def test_a_fan_out_reaches_every_subscriber(broker, connect, name):
    subscribers = [connect(broker), connect(broker)]
    queues = [subscribe(channel, name, "fanout", None) for channel in subscribers]
    connect(broker).basic_publish(name, "", "news")
    assert [bodies(channel, queue, 1) for channel, queue in zip(subscribers, queues, strict=True)] == [[b"news"]] * 2


def test_logs_are_routed_by_severity(broker, connect, name):
    pager, screen, program = connect(broker), connect(broker), connect(broker)
    urgent = subscribe(pager, name, "direct", "error")
    everything = subscribe(screen, name, "direct", "info", "warning", "error")
    for severity in ("info", "debug", "warning", "error"):
        program.basic_publish(name, severity, severity)
    assert bodies(pager, urgent, 1) == [b"error"]
    assert bodies(screen, everything, 3) == [b"info", b"warning", b"error"]


def test_topics_match_by_word(broker, connect, name):
    channel = connect(broker)
    queue = subscribe(channel, name, "topic", "disk.*", "*.critical")
    for key in ("net.info", "disk.critical", "disk.a.b", "net.critical"):
        channel.basic_publish(name, key, key)
    assert bodies(channel, queue, 2) == [b"disk.critical", b"net.critical"]


@pytest.mark.parametrize("direct", [False, True])
def test_a_call_gets_its_reply(broker, connect, name, direct):
    caller, answerer = connect(broker), connect(broker)
    answerer.queue_declare(name)

    def answer():
        [(method, properties, body)] = receive(answerer, name, 1, auto_ack=False)
        reply = pika.BasicProperties(correlation_id=properties.correlation_id)
        answerer.basic_publish("", properties.reply_to, str(int(body) ** 2), reply)
        answerer.basic_ack(method.delivery_tag)

    replies = []
    queue = "amq.rabbitmq.reply-to" if direct else caller.queue_declare("", exclusive=True).method.queue
    caller.basic_consume(queue, lambda _, __, got, body: replies.append((got.correlation_id, body)), auto_ack=True)
    thread = threading.Thread(target=answer)
    thread.start()
    caller.basic_publish("", name, "12", pika.BasicProperties(reply_to=queue, correlation_id="call 1"))
    while not replies:
        caller.connection.process_data_events(time_limit=None)
    thread.join()
    assert replies == [("call 1", b"144")]


def test_confirms_tell_stored_from_refused_and_unroutable(broker, connect, name):
    channel = connect(broker)
    channel.queue_declare(name, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    channel.confirm_delivery()
    channel.basic_publish("", name, "stored", mandatory=True)
    with pytest.raises(pika.exceptions.NackError):
        channel.basic_publish("", name, "refused")
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("", f"{name}.missing", "returned", mandatory=True)
    assert channel.queue_declare(name, passive=True).method.message_count == 1
