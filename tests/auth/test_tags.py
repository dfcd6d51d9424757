"""What each of RabbitMQ's tags allows, and the names that a user cannot have."""

import json
import urllib.error

import pika
import pytest

from redmq_client import AccessDenied, Client, Conflict, Invalid
from tests.auth import doors
from tests.auth.doors import Login

POLICY = {"pattern": "^jobs$", "definition": {"max-length": 3}}


@pytest.fixture
def admin(server, owner, name):
    return Login(server, "guest", "guest", name)


@pytest.fixture
def tagged(server, admin, name):
    """A user as RabbitMQ's tools make one, with these tags and patterns."""

    def add(tags, configure="", write="", read=""):
        admin.http("PUT", f"users/{name}", {"password": "secret", "tags": tags})
        admin.http("PUT", f"permissions/VHOST/{name}", {"configure": configure, "write": write, "read": read})
        return Login(server, name, "secret", name)

    return add


def publish_as(user_id):
    return lambda channel: channel.basic_publish("", "jobs", b"x", pika.BasicProperties(user_id=user_id))


def test_a_policymaker_sets_sees_and_deletes_policies_where_it_has_a_grant(admin, tagged):
    maker = tagged("policymaker")
    maker.http("PUT", "policies/VHOST/cap", POLICY)
    assert admin.http("GET", "queues/VHOST/jobs")["policy"] == "cap"
    assert [policy["name"] for policy in maker.http("GET", "policies/VHOST")] == ["cap"]
    maker.http("DELETE", "policies/VHOST/cap")
    assert admin.http("GET", "policies/VHOST") == []
    for path, body in [
        ("policies/%2F/cap", POLICY),
        ("operator-policies/VHOST/cap", POLICY),
        ("vhost-limits/VHOST/max-queues", {"value": 1}),
        ("vhosts/VHOST", {"default_queue_type": "quorum"}),
    ]:
        with pytest.raises(AccessDenied):
            maker.http("PUT", path, body)


@pytest.mark.parametrize("tags", ["management", "monitoring", "impersonator,management"])
def test_no_other_tag_sets_a_policy(tagged, tags):
    with pytest.raises(AccessDenied):
        tagged(tags, ".*", ".*", ".*").http("PUT", "policies/VHOST/cap", POLICY)


def test_an_impersonator_names_another_sender_until_it_loses_the_tag(admin, owner, tagged, name):
    with tagged("impersonator", write=".*").amqp() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        publish_as("anna")(channel)
        admin.http("PUT", f"users/{name}", {"tags": "", "redmq": {"keep_password": True}})
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=r"406.*user_id"):
            publish_as("anna")(channel)
    [stored] = owner.peek("jobs")
    assert stored.user == name
    with admin.amqp() as connection:
        assert connection.channel().basic_get("jobs")[1].user_id == "anna"


def test_an_administrator_is_no_impersonator(admin):
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=r"406.*user_id"):
        doors.amqp(admin, publish_as("anna"))


def test_a_user_with_no_rights_learns_a_queues_depth_and_nothing_more(owner, tagged):
    owner.send("x", "jobs")
    scaler = tagged("")
    with scaler.amqp() as connection:
        channel = connection.channel()
        assert channel.queue_declare("jobs", passive=True).method.message_count == 1
        channel.exchange_declare("ex", passive=True)
    with pytest.raises(AccessDenied):
        doors.amqp(scaler, lambda channel: channel.basic_get("jobs"))


@pytest.mark.parametrize("bad", ["ops:admin", "anna ", " anna", "an\nna", "an\0na"])
def test_a_name_that_could_not_sign_in_is_refused(owner, bad):
    with pytest.raises(Invalid, match="could not sign in"):
        owner.add_user(bad, "secret", administrator=True)


def test_a_program_may_have_a_colon_in_its_name_but_no_tag_for_the_api(server, admin, owner, name):
    owner.add_user(f"app:{name}", "secret")
    owner.grant(f"app:{name}", name, write=".*")
    doors.amqp(Login(server, f"app:{name}", "secret", name), publish_as(None))
    with pytest.raises(urllib.error.HTTPError, match="400"):
        admin.http("PUT", f"users/app:{name}", {"password": "secret", "tags": "monitoring"})


def test_an_imported_administrator_who_cannot_sign_in_is_not_the_one_that_is_left(start_server):
    with Client(start_server().url) as client:
        user = {"name": "ops:admin", "password": "secret", "tags": "administrator"}
        client.import_definitions(json.dumps({"users": [user]}).encode())
        with pytest.raises(Conflict, match="no administrator"):
            client.delete_user("guest")
