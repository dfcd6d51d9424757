"""What is wrong now, and what is missing."""

import pika

from tests.protocols.http.api import Api
from tests.support.wait import wait_until

PLUGIN = """
from redmq_server import router

@router.route
class brittle:
    def route(self, address, message):
        raise KeyError("oops")
"""


def problems(api, query=""):
    return {(each["kind"], each["name"]) for each in api.get(f"problems{query}")}


def test_each_kind_of_problem_is_listed_for_those_who_may_see_it(start_server, tmp_path, name):
    (plugin := tmp_path / "brittle.py").write_text(PLUGIN)
    api = Api(server := start_server(plugins=[plugin]))
    assert problems(api) == set()
    api.put("exchanges/~/orders", type="brittle", durable=True)
    api.put("schedules/~/often", address="topic@nowhere", body="", every=0.1)
    api.publish("channel", "jobs")
    with pika.BlockingConnection(pika.URLParameters(api.amqp_url)) as connection:
        channel = connection.channel()
        channel.basic_consume("jobs", lambda *delivery: None)
        channel.basic_publish("orders", "k", b"with no confirm")
        expected = {("handler", "brittle"), ("failed", "redmq.failed"), ("alarm", "failing"), ("schedule", "often")}
        wait_until(lambda: problems(api) == expected)
        assert problems(api, "?stuck_after=0") - expected == {("stuck", "jobs")}
        [held] = api.get("queues/~/jobs/messages?state=in_flight")
        assert [held["reader"]["connection_name"]] == api.names("connections")
        assert problems(api.new_user(name, read="^$"), "?stuck_after=0") == {("alarm", "failing")}
    server.stop()
    plugin.write_text(PLUGIN.replace("brittle", "renamed"))
    server.start()
    assert ("exchange", "orders") in problems(api)


def test_a_queue_shows_its_defaults_and_a_missing_dead_letter_exchange(api):
    api.put("queues/~/jobs", arguments={"x-max-length": 5, "x-dead-letter-exchange": "dead"})
    queue = api.get("queues/~/jobs")
    assert queue["default_options"].items() >= {"max_length": None, "overflow": "drop-oldest"}.items()
    api.put("exchanges/~/dead")
    assert (queue["dead_letter_missing"], api.get("queues/~/jobs")["dead_letter_missing"]) == (True, False)


def test_the_map_of_one_exchange_has_only_its_bindings(api):
    for exchange in ("log", "logs"):
        api.put(f"exchanges/~/{exchange}", type="headers", arguments={"alternate-exchange": "gone"})
    api.put("queues/~/jobs")
    for path in ("log/q/jobs", "logs/q/jobs", "amq.fanout/e/log"):
        api.post(f"bindings/~/e/{path}", arguments={"from": f"{path}!"})
    drawn = api.get("map/~?exchange=log")
    assert {each["exchange"] for each in drawn["bindings"]} == {"log", "amq.fanout"}
    assert {each["name"]: each["alternate_missing"] for each in drawn["exchanges"]} == {
        "log": True,
        "amq.fanout": False,
    }
    assert api.get("map/~?name=logs/q/jobs!")["total"] == 1
