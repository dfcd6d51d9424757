"""Dead-letter exchanges, and the history that they write in `x-death`."""

from redmq_server.model.amqp.fields import decode_table, split_table
from redmq_server.model.amqp.properties import split_properties


def _with_dead_letters(lab, arguments=None, **flags):
    channel = lab.channel()
    channel.exchange("~dlx", "fanout")
    channel.queue("~dead")
    channel.bind("~dead", "~dlx")
    channel.queue("~q", {"x-dead-letter-exchange": "~dlx"} | (arguments or {}), **flags)
    return channel


def _next(channel, queue, no_ack=True):
    channel.wait_for(queue, 1)
    return channel.get(queue, no_ack)


def _reject(channel, queue):
    channel.wait_for(queue, 1)
    channel.nack(channel.ask("basic.get", queue=queue).fields["delivery_tag"])


def a_rejected_message_tells_where_it_died(lab):
    channel = _with_dead_letters(lab)
    channel.publish("~q", "x", headers={"mine": 1}, message_id="m", expiration="600000", priority=3)
    _reject(channel, "~q")
    _next(channel, "~dead")


def an_expired_message_does_not_expire_again(lab):
    channel = _with_dead_letters(lab, {"x-dead-letter-routing-key": "new"})
    channel.publish("~q", "x", expiration="20")
    channel.wait_for("~dead", 1)
    channel.quiet()
    channel.get("~dead")


def a_queues_ttl_dead_letters(lab):
    channel = _with_dead_letters(lab, {"x-message-ttl": 20})
    channel.publish("~q", "x")
    _next(channel, "~dead")


def overflow_dead_letters_the_oldest(lab):
    channel = _with_dead_letters(lab, {"x-max-length": 1})
    channel.publish("~q", "old", "new")
    _next(channel, "~dead")
    channel.drain("~q")


def overflow_dead_letters_the_refused(lab):
    channel = _with_dead_letters(lab, {"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
    channel.confirm()
    channel.publish("~q", "old", "new")
    channel.expect_confirms(2)
    _next(channel, "~dead")
    channel.drain("~q")


def a_delivery_limit_dead_letters(lab):
    channel = _with_dead_letters(lab, {"x-queue-type": "quorum", "x-delivery-limit": 2}, durable=True)
    channel.publish("~q", "poison")
    channel.consume("~q")
    for tag in (1, 2, 3):
        channel.expect()
        channel.nack(tag, requeue=True)
    _next(channel, "~dead")


def a_retry_loop_counts_each_death(lab):
    channel = lab.channel()
    channel.queue("~work", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "~wait"})
    channel.queue("~wait", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "~work", "x-message-ttl": 10})
    channel.publish("~work", "x")
    for _ in range(3):
        _reject(channel, "~work")
    _next(channel, "~work")


def only_the_copy_in_an_expiry_loop_is_stopped(lab):
    channel = _with_dead_letters(lab, {"x-message-ttl": 10})
    channel.bind("~q", "~dlx")
    channel.publish("~q", "x")
    channel.wait_for("~dead", 1)
    channel.quiet()
    channel.drain("~dead", "~q")


def a_republished_history_is_carried_on(lab):
    channel = _with_dead_letters(lab)
    channel.queue("~second", {"x-dead-letter-exchange": "~dlx"})
    headers = None
    for queue in ("~q", "~second", "~q"):
        channel.publish(queue, "x", headers=headers)
        _reject(channel, queue)
        table = split_properties(_next(channel, "~dead").properties)["headers"]
        headers = dict(split_table(table))


def junk_in_a_history_does_no_harm(lab):
    channel = _with_dead_letters(lab)
    for junk in ("text", 5, [], {"queue": 1}):
        channel.publish("~q", "x", headers={"x-death": junk})
        lab.note(channel.ask("basic.get", queue="~q", no_ack=True).body)


def cc_and_bcc_route_again_only_under_the_old_key(lab):
    channel = lab.channel()
    channel.exchange("~dlx", "direct")
    channel.queue("~same", {"x-dead-letter-exchange": "~dlx"})
    channel.queue("~rekeyed", {"x-dead-letter-exchange": "~dlx", "x-dead-letter-routing-key": "new"})
    for key in ("cc", "bcc", "new"):
        channel.queue(f"~{key}")
        channel.bind(f"~{key}", "~dlx", key)
    headers = {"CC": ["cc"], "BCC": ["bcc"]}
    channel.publish("~rekeyed", "x", headers=headers)
    _reject(channel, "~rekeyed")
    _next(channel, "~new")
    channel.drain("~cc", "~bcc")
    channel.publish("~same", "y", headers=headers)
    _reject(channel, "~same")
    _next(channel, "~cc")
    _next(channel, "~bcc")


def purged_and_deleted_messages_are_not_dead_letters(lab):
    channel = _with_dead_letters(lab)
    for method in ("queue.purge", "queue.delete"):
        channel.publish("~q", "x")
        channel.wait_for("~q", 1)
        channel.call(method, queue="~q")
    channel.quiet()
    channel.drain("~dead")


def an_old_history_without_counts_is_counted(lab):
    channel = _with_dead_letters(lab)
    old = [{"queue": queue, "reason": "expired"} for queue in ("a", "b", "a", "a")]
    channel.publish("~q", "x", headers={"x-death": [*old, {"queue": "~q", "reason": "rejected"}]})
    _reject(channel, "~q")
    channel.wait_for("~dead", 1)
    table = split_properties(channel.ask("basic.get", queue="~dead", no_ack=True).properties)["headers"]
    lab.note(sorted((death["queue"], death["count"]) for death in decode_table(table, 9)["x-death"]))
