"""The indirect paths, and changes that reach open connections."""

import pika
import pytest

from redmq_client import AccessDenied, Locked, Unroutable
from tests.auth.doors import amqp
from tests.support.channels import bodies, listed, wait_for_messages, waiting
from tests.support.wait import wait_until


def test_the_nameless_exchange_takes_rabbitmqs_permission_or_the_channels(owner, add_user):
    for suffix, write in (("a", r"^amq\.default$"), ("b", "^jobs$")):
        amqp(add_user(suffix, write=write), lambda channel: channel.basic_publish("", "jobs", b"x"))
    with pytest.raises(AccessDenied):
        amqp(add_user("c", write="^other$"), lambda channel: channel.basic_publish("", "jobs", b"x"))
    assert listed(owner, "jobs")["ready"] == 2


def test_a_cc_header_reaches_no_channel_that_the_sender_may_not_write(owner, add_user):
    properties = pika.BasicProperties(headers={"CC": ["jobs"]})
    with pytest.raises(AccessDenied):
        amqp(add_user(write="^other$"), lambda channel: channel.basic_publish("", "other", b"x", properties))
    assert waiting(owner, "jobs") == waiting(owner, "other") == []


def test_an_alternate_that_names_channels_acts_for_the_sender(owner, add_user):
    owner.declare_exchange("front", "direct", alternate="channel")
    with add_user(write="^(front|other)$").client() as user:
        assert user.send("x", "front@other").routed == 1
        with pytest.raises(AccessDenied):
            user.send("x", "front@jobs")


def test_dead_letters_reach_no_channel_that_their_user_may_not_write(owner, add_user):
    with add_user(configure="^mine$", write="^(mine|naming)$", read="^mine$").client() as user:
        with pytest.raises(AccessDenied):
            user.channel("mine", dead_letter="jobs")
        channel = user.channel("mine", dead_letter="naming@channel:jobs")
        channel.send("smuggled", "mine")
        channel.receive(30).reject()
    assert bodies(wait_for_messages(owner, "mine.dead", 1)) == ["smuggled"]
    assert waiting(owner, "jobs") == []


def test_a_replay_needs_write_permission_for_where_it_sends(owner, add_user):
    channel = owner.channel("jobs")
    channel.send("job", "jobs")
    channel.receive(30).reject()
    wait_for_messages(owner, "jobs.dead", 1)
    with add_user(read=".*").client() as user:
        result = user.replay("jobs.dead")
    assert (result["replayed"], result["failed"], "no write permission" in result["error"]) == (0, 1, True)
    assert waiting(owner, "jobs.dead") == ["job"]


def test_a_reply_cannot_be_aimed_at_someone_elses_channel(add_user):
    with add_user(write="^jobs$").client() as user, pytest.raises(AccessDenied, match="'other'"):
        user.send("x", "jobs", reply_to="other")


def test_replying_needs_write_permission_and_requesting_needs_none_for_the_reply(owner, add_user, name):
    with add_user("a", write="^jobs$").client() as asker, add_user("b", read="^jobs$").client() as worker:
        replies = asker.channel()
        asker.send("question", "jobs", reply_to=replies.name)
        request = worker.channel("jobs").receive(30)
        with pytest.raises(AccessDenied):
            request.reply("answer")
        owner.grant(f"{name}b", name, read="^jobs$", write=r"^redmq\.private\.")
        request.reply("answer")
        assert replies.receive(30).body == "answer"


def test_nobody_else_reads_a_private_channel(owner, add_user):
    with add_user().client() as user, pytest.raises(Locked):
        owner.peek(user.channel().name)


def test_tapping_every_channel_needs_every_read_permission(add_user):
    with add_user(read="^[^j]").client() as user, pytest.raises(AccessDenied):
        user.listen("channel@#")


def test_listings_and_errors_show_only_what_the_user_may_know(add_user):
    with add_user(write="^(other|ex)$").client() as user:
        assert [row["name"] for row in user.channels()] == ["other"]
        assert user.bindings() == []
        with pytest.raises(Unroutable) as error:
            user.send("x", "ex@kay")
        assert "key" not in str(error.value)


def test_a_narrowed_grant_ends_readers_listeners_and_sends(owner, add_user, name):
    owner.send("job", "jobs")
    with add_user(read=".*", write=".*").client() as user:
        listener, loop = user.listen("broadcast@news"), user.channel("jobs").messages(idle=30)
        next(loop)
        owner.grant(name, name, read="^other$")
        for attempt in (lambda: next(loop), lambda: listener.receive(30), lambda: user.send("x", "jobs")):
            with pytest.raises(AccessDenied):
                attempt()
    assert [(message.body, message.attempt) for message in wait_for_messages(owner, "jobs", 1)] == [("job", 1)]


@pytest.mark.parametrize("removal", ["delete_user", "revoke", "delete_vhost"])
def test_losing_access_closes_open_connections(client, add_user, name, removal):
    login = add_user(read=".*", write=".*")
    user, connection = login.client(), login.amqp()
    getattr(client, removal)(*([name, name] if removal == "revoke" else [name]))
    with pytest.raises(AccessDenied):
        user.send("x", "jobs")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        wait_until(lambda: connection.process_data_events(0.1))
    user.close()


def test_a_pattern_that_backtracks_cannot_hang_the_broker(add_user):
    with add_user(write="^(a|aa|a?)+$").client() as user, pytest.raises(AccessDenied):
        user.send("x", "a" * 200 + "!")
