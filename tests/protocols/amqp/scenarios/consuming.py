"""Consumers, prefetch, and settling what was delivered."""


def _filled(lab, count, arguments=None, **flags):
    channel = lab.channel()
    channel.queue("~q", arguments, **flags)
    channel.publish("~q", *range(count))
    channel.wait_for("~q", count)
    return channel


def consumers_have_tags(lab):
    channel = _filled(lab, 0)
    channel.attempt("basic.consume", queue="~missing")
    channel.attempt("basic.consume", queue="~q")
    channel.attempt("basic.consume", queue="~q", consumer_tag="c", no_local=True)
    channel.attempt("queue.declare", queue="~q", passive=True)
    channel.attempt("basic.cancel", consumer_tag="unknown")
    channel.attempt("basic.consume", queue="~q", consumer_tag="c")
    channel.attempt("basic.consume", queue="~q", arguments={"x-priority": "high"})
    channel.attempt("basic.consume", queue="~q", arguments={"x-stream-offset": "first"})


def an_exclusive_consumer_is_the_only_one(lab):
    first, second = _filled(lab, 0), lab.channel()
    first.consume("~q")
    second.attempt("basic.consume", queue="~q", exclusive=True)
    first.call("basic.cancel", consumer_tag="c")
    first.consume("~q", exclusive=True)
    second.attempt("basic.consume", queue="~q")
    second.get("~q")


def gets_and_deliveries_share_one_count_of_tags(lab):
    channel = _filled(lab, 4)
    channel.get("~q", no_ack=False)
    channel.get("~q")
    channel.consume("~q")
    channel.expect(2)
    channel.get("~q")
    channel.ack(3, multiple=True)
    channel.close()
    channel.wait_for("~q", 1)
    channel.drain("~q")


def a_tag_is_settled_once(lab):
    channel = _filled(lab, 1)
    channel.ack(0, multiple=True)
    channel.quiet()
    for method, fields in (
        ("basic.ack", {"delivery_tag": 0}),
        ("basic.ack", {"delivery_tag": 5, "multiple": True}),
        ("basic.nack", {"delivery_tag": 1}),
        ("basic.reject", {"delivery_tag": 1}),
    ):
        channel.attempt(method, **fields)
    channel.get("~q")
    channel.attempt("basic.ack", delivery_tag=1)
    channel.publish("~q", "a", "b")
    channel.consume("~q")
    channel.take(2)
    channel.ack(2)
    channel.attempt("basic.ack", delivery_tag=2, multiple=True)
    channel.wait_for("~q", 1)
    channel.drain("~q")


def acks_come_in_any_order(lab):
    channel = _filled(lab, 8)
    channel.consume("~q")
    channel.take(8)
    for tag in (7, 2, 4):
        channel.ack(tag)
    channel.ack(3, multiple=True)
    channel.close()
    channel.wait_for("~q", 3)
    channel.consume("~q")
    channel.expect(3)
    channel.ack(0, multiple=True)
    channel.close()
    channel.drain("~q")


def nack_and_reject_requeue_or_drop(lab):
    channel = _filled(lab, 7)
    for _ in range(6):
        channel.ask("basic.get", queue="~q")
    channel.send("basic.reject", delivery_tag=6, requeue=True)
    channel.send("basic.reject", delivery_tag=5)
    channel.nack(2, multiple=True)
    channel.nack(4, multiple=True, requeue=True)
    channel.drain("~q")


def messages_requeued_one_by_one_keep_their_order(lab):
    channel = _filled(lab, 4)
    for _ in range(3):
        channel.ask("basic.get", queue="~q")
    for tag in (1, 3, 2):
        channel.nack(tag, requeue=True)
        channel.sync()
    channel.drain("~q")


def messages_held_out_of_order_return_in_order(lab):
    channel = _filled(lab, 3)
    for _ in range(3):
        channel.ask("basic.get", queue="~q")
    channel.nack(1, requeue=True)
    channel.get("~q", no_ack=False)
    channel.nack(4, multiple=True, requeue=True)
    channel.drain("~q")


def a_classic_queue_redelivers_without_end(lab):
    channel = _filled(lab, 1)
    channel.consume("~q")
    for tag in range(1, 30):
        channel.take()
        channel.nack(tag, requeue=True)
    channel.expect()


def recover_delivers_everything_again(lab):
    channel = _filled(lab, 3)
    channel.call("basic.qos", prefetch_count=2)
    channel.consume("~q")
    channel.expect(2)
    channel.attempt("basic.recover", requeue=True)
    channel.expect(2)
    channel.send("basic.recover-async", requeue=True)
    channel.expect(2)
    channel.attempt("basic.ack", delivery_tag=1)


def a_lost_connection_returns_its_messages_to_the_front(lab):
    channel, other = _filled(lab, 5), lab.channel()
    channel.call("basic.qos", prefetch_count=3)
    channel.consume("~q")
    channel.take(3)
    channel.connection.drop()
    other.wait_for("~q", 5, 0)
    other.drain("~q")


def a_cancelled_consumer_may_still_settle(lab):
    channel = _filled(lab, 3)
    channel.call("basic.qos", prefetch_count=2)
    channel.consume("~q")
    channel.expect(2)
    channel.call("basic.cancel", consumer_tag="c")
    channel.ack(1)
    channel.quiet()
    channel.attempt("queue.declare", queue="~q", passive=True)
    channel.nack(2, requeue=True)
    channel.drain("~q")


def deleting_a_queue_cancels_its_consumers(lab):
    told, untold, other = _filled(lab, 1), lab.channel(capabilities={}), lab.channel()
    told.consume("~q")
    told.expect()
    untold.consume("~q")
    other.call("queue.delete", queue="~q")
    told.expect()
    told.ack(1)
    told.quiet()
    untold.quiet()
    told.queue("~q")
    told.attempt("basic.consume", queue="~q", consumer_tag="c")


def a_delete_is_answered_before_it_cancels_the_same_channels_consumer(lab):
    channel = _filled(lab, 0)
    channel.consume("~q")
    channel.send("queue.delete", queue="~q")
    for _ in range(2):
        lab.see(channel.open().read())


def prefetch_limits_each_consumer(lab):
    channel = _filled(lab, 8)
    channel.call("basic.qos", prefetch_count=2)
    channel.consume("~q", "a")
    channel.expect(2)
    channel.call("basic.qos", prefetch_count=1)
    channel.consume("~q", "b")
    channel.expect()
    channel.quiet()
    channel.ack(2, multiple=True)
    channel.expect(2)
    channel.get("~q", no_ack=False)
    channel.consume("~q", "unlimited", no_ack=True)
    channel.expect(2)


def a_global_prefetch_is_shared_and_can_change(lab):
    channel = _filled(lab, 5)
    channel.queue("~other")
    channel.call("basic.qos", prefetch_count=2, shared=True)
    channel.consume("~q", "a")
    channel.expect(2)
    channel.publish("~other", "waits")
    channel.consume("~other", "b")
    channel.quiet()
    channel.call("basic.cancel", consumer_tag="b")
    channel.call("basic.qos", prefetch_count=3, shared=True)
    channel.expect()
    channel.call("basic.qos", prefetch_count=1, shared=True)
    channel.ack(2, multiple=True)
    channel.quiet()
    channel.ack(3)
    channel.expect()
    channel.call("basic.qos", prefetch_count=0, shared=True)
    channel.expect()


def a_global_prefetch_reaches_a_running_consumer(lab):
    channel = _filled(lab, 0)
    channel.consume("~q")
    channel.call("basic.qos", prefetch_count=1, shared=True)
    channel.publish("~q", *range(3))
    channel.expect()
    channel.quiet()


def idle_consumers_take_turns(lab):
    channel = _filled(lab, 0)
    for tag in "ab":
        channel.consume("~q", tag, no_ack=True)
    for number in range(4):
        channel.publish("~q", number)
        channel.expect()
    channel.publish("~q", *range(10))
    tags = [event.fields["consumer_tag"] for event in channel.take(10)]
    lab.note(f"a burst: {tags.count('a')} and {tags.count('b')}")


def a_consumer_of_higher_priority_goes_first(lab):
    channel = _filled(lab, 0)
    channel.call("basic.qos", prefetch_count=2)
    channel.consume("~q", "low", arguments={"x-priority": -1})
    channel.consume("~q", "high", arguments={"x-priority": 5})
    for number in range(3):
        channel.publish("~q", number)
        channel.expect()


def a_single_active_consumer_hands_over(lab):
    first, second = _filled(lab, 0, {"x-single-active-consumer": True}), lab.channel()
    first.consume("~q", "first")
    second.consume("~q", "second")
    first.publish("~q", *range(3))
    first.expect(3)
    second.quiet()
    first.ack(1)
    first.close()
    second.expect(2)
    first.attempt("basic.consume", queue="~q", exclusive=True)


def a_quorum_queue_counts_deliveries(lab):
    channel = _filled(lab, 1, {"x-queue-type": "quorum"}, durable=True)
    channel.consume("~q")
    channel.expect()
    channel.nack(1, requeue=True)
    channel.expect()
    channel.close()
    channel.consume("~q")
    channel.expect()


def consumers_of_one_queue_take_turns_at_a_global_prefetch(lab):
    channel = _filled(lab, 0)
    channel.call("basic.qos", prefetch_count=1, shared=True)
    for tag in "ab":
        channel.consume("~q", tag)
    channel.publish("~q", *range(40))
    tags = []
    for number in range(1, 41):
        tags.append(channel.take()[0].fields["consumer_tag"])
        channel.ack(number)
    lab.note(f"each got at least 18: {min(map(tags.count, 'ab')) >= 18}")


def a_consumer_with_no_acks_waits_while_the_global_prefetch_is_used_up(lab):
    channel = _filled(lab, 1)
    channel.queue("~other")
    channel.call("basic.qos", prefetch_count=1, shared=True)
    channel.consume("~q", "acks")
    channel.expect()
    channel.publish("~other", *"abc")
    channel.consume("~other", "none", no_ack=True)
    channel.quiet()
    channel.ack(1)
    channel.expect(3)


def a_get_from_a_quorum_queue_counts_from_0(lab):
    channel = _filled(lab, 1, {"x-queue-type": "quorum"}, durable=True)
    channel.get("~q", no_ack=False)
    channel.nack(1, requeue=True)
    channel.wait_for("~q", 1)
    channel.get("~q")


def busy_queues_take_turns_at_a_global_prefetch(lab):
    channel = lab.channel()
    channel.call("basic.qos", prefetch_count=1, shared=True)
    for queue in "abc":
        channel.publish(channel.queue(f"~{queue}"), *range(60))
        channel.wait_for(f"~{queue}", 60)
    for tag in ("a1", "a2", "b1", "b2", "c1", "c2"):
        channel.consume(f"~{tag[0]}", tag)
    tags = []
    for number in range(1, 181):
        tags.append(channel.take()[0].fields["consumer_tag"])
        channel.ack(number)
    lab.note(f"served among the first 60: {sorted(set(tags[:60]))}")
