"""Time, length and priority in a queue."""

import time


def messages_expire_by_the_shorter_ttl(lab):
    channel = lab.channel()
    channel.queue("~short", {"x-message-ttl": 50})
    channel.queue("~long", {"x-message-ttl": 600_000})
    channel.publish("~short", "by the queue's", expiration="600000")
    channel.publish("~long", "by its own", expiration="50")
    channel.publish("~long", "stays")
    channel.sync()
    time.sleep(0.2)
    channel.drain("~short", "~long")


def a_ttl_of_zero_delivers_only_to_a_waiting_consumer(lab):
    channel = lab.channel()
    channel.queue("~q", {"x-message-ttl": 0})
    channel.publish("~q", "nobody waits")
    channel.quiet()
    channel.consume("~q", no_ack=True)
    channel.quiet()
    channel.publish("~q", "at once")
    channel.quiet()


def a_queue_expires_when_unused(lab):
    channel = lab.channel()
    channel.queue("~used", {"x-expires": 1000})
    channel.consume("~used")
    channel.queue("~unused", {"x-expires": 100})
    time.sleep(1.5)
    channel.attempt("queue.declare", queue="~used", passive=True)
    channel.attempt("queue.declare", queue="~unused", passive=True)


def a_full_queue_drops_its_oldest(lab):
    channel = lab.channel()
    channel.queue("~count", {"x-max-length": 2})
    channel.queue("~bytes", {"x-max-length-bytes": 10})
    channel.queue("~none", {"x-max-length": 0})
    for queue in ("~count", "~bytes", "~none"):
        channel.publish(queue, "aaaa", "bbbb", "ccc", "ddd")
        channel.drain(queue)
    channel.publish("~bytes", "small", "longer than the limit")
    channel.drain("~bytes")


def unsettled_messages_do_not_count_towards_the_length(lab):
    channel = lab.channel()
    channel.queue("~q", {"x-max-length": 1, "x-overflow": "reject-publish"})
    channel.publish("~q", "held")
    channel.get("~q", no_ack=False)
    channel.publish("~q", "fits", "dropped, as asked")
    channel.drain("~q")


def each_refused_publish_is_nacked_once(lab):
    channel = lab.channel()
    channel.queue("~full", {"x-max-length": 2, "x-overflow": "reject-publish"})
    channel.queue("~roomy")
    channel.confirm()
    for number in range(5):
        channel.publish("~full", number)
        channel.publish("~roomy", number)
    channel.publish("~full", "one copy", headers={"CC": ["~roomy"]})
    channel.expect_confirms(11)
    channel.drain("~full", "~roomy")


def a_byte_limit_can_refuse(lab):
    channel = lab.channel()
    channel.queue("~q", {"x-max-length-bytes": 10, "x-overflow": "reject-publish"})
    channel.confirm()
    channel.publish("~q", "123456", "12345", "1234", "1")
    channel.expect_confirms(4)
    channel.drain("~q")


def higher_priorities_go_first_up_to_the_queues_highest(lab):
    channel = lab.channel()
    channel.queue("~ranked", {"x-max-priority": 5})
    channel.queue("~plain")
    for queue in ("~ranked", "~plain"):
        for priority in (1, None, 5, 0, 3, 200, 1):
            channel.publish(queue, priority, priority=priority)
        channel.drain(queue)


def a_requeued_message_keeps_its_priority_and_its_place(lab):
    channel = lab.channel()
    channel.queue("~q", {"x-max-priority": 5})
    channel.publish("~q", "first", "second", "third", priority=1)
    for _ in range(2):
        channel.get("~q", no_ack=False)
    channel.publish("~q", "high", priority=4)
    for tag in (1, 2):
        channel.nack(tag, requeue=True)
        channel.sync()
    channel.drain("~q")
