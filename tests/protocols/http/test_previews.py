"""Dry runs, which say what a request would cost, and edits against the version that was read."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocols.http.api import EVERYTHING, Api, escape
from tests.support.wait import wait_until

JOBS = "queues/~/jobs"


def preview(api, method, path, body=None):
    answer = api.request(method, f"{path}?dry_run=true", body)
    assert answer.status == 200, answer.body
    return answer.json


@pytest.fixture
def jobs(api, native):
    """A queue with RabbitMQ's defaults, which holds 10."""
    api.put(JOBS, durable=True)
    native.send_many((str(number), "jobs") for number in range(10))


def test_a_lower_limit_drops_as_many_as_its_dry_run_said(api, jobs):
    edit = {"set": {"max_length": 3}}
    cost = preview(api, "PATCH", f"{JOBS}/options", edit)
    assert (cost["at_least"], cost["at_most"], cost["changed"][0]["dead_lettered"]) == (7, 7, False)
    assert (api.get(JOBS)["messages"], api.get(JOBS)["options"]) == (10, {})
    assert api.request("PATCH", f"{JOBS}/options", edit).status == 204
    wait_until(lambda: api.get(JOBS)["messages"] == 3)


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({"ttl": 0}, 10, 10),
        ({"ttl": 3600}, 0, 0),
        ({"max_bytes": 4}, 1, 10),
        ({"max_length": 3, "overflow": "reject"}, 0, 0),
        ({"expires": 60}, 0, 10),
    ],
)
def test_other_options_cost_within_bounds(api, jobs, options, least, most):
    cost = preview(api, "PUT", f"{JOBS}/options", options)
    assert (cost["at_least"], cost["at_most"]) == (least, most)


def test_a_policy_lists_what_it_would_govern_and_what_would_ignore_it(api, jobs):
    for queue in ("odd-jobs", "jobs-vip", "other"):
        api.put(f"queues/~/{queue}")
    api.put("policies/~/vip", pattern="vip", priority=9, definition={"max-length": 99})
    cost = preview(api, "PUT", "policies/~/cap", {"pattern": "jobs", "definition": {"max-length": 4}})
    assert (cost["governs"], cost["ignored_by"], cost["at_most"]) == (["jobs", "odd-jobs"], ["jobs-vip"], 6)
    assert api.names("policies/~") == ["vip"]
    assert preview(api, "DELETE", "policies/~/vip")["changed"][0]["changes"] == {"max_length": [99, None]}
    assert api.request("PUT", "policies/~/cap?dry_run=true", {"pattern": "(", "definition": {}}).status == 400


def test_a_deletion_names_all_that_goes_or_breaks_with_it(api, jobs):
    api.put("exchanges/~/rest", type="fanout", auto_delete=True)
    api.put("exchanges/~/front", type="direct", arguments={"alternate-exchange": "rest"})
    api.put("queues/~/source", arguments={"x-dead-letter-exchange": "rest"})
    api.post("bindings/~/e/rest/q/jobs")
    broken = [("exchange", "front", "rest"), ("channel", "source", "rest")]
    for path, messages in (JOBS, 10), ("bindings/~/e/rest/q/jobs/%7E", 0), ("exchanges/~/rest", 0):
        cost = preview(api, "DELETE", path)
        assert (cost["at_least"], cost["deleted_exchanges"], cost["deleted"]["bindings"]) == (messages, ["rest"], 1)
        assert [tuple(each.values()) for each in cost["broken"]] == broken
    assert preview(api, "DELETE", f"{JOBS}/contents")["at_least"] == api.get(JOBS)["messages"] == 10
    assert preview(api, "DELETE", "vhosts/~")["deleted"] == {"channels": 2, "exchanges": 2, "bindings": 1}


def test_a_dry_run_names_nothing_that_the_user_may_not_see(api, jobs, name):
    api.put("exchanges/~/secret", type="fanout", auto_delete=True)
    api.put("queues/~/hidden", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs"})
    api.put("queues/~/shown", arguments={"x-dead-letter-exchange": "secret"})
    api.post("bindings/~/e/secret/q/jobs")
    user = api.new_user(name, configure="^(jobs|shown)$")
    cost = preview(user, "DELETE", JOBS)
    assert (cost["deleted_exchanges"], cost["broken"]) == ([], [])
    assert user.request("DELETE", "queues/~/hidden?dry_run=true").status == 404


def test_a_request_with_no_dry_run_or_condition_is_refused_rather_than_done(api, name):
    api.new_user(name)
    assert api.request("DELETE", f"users/{name}?dry_run=true").status == 400
    assert api.request("POST", "users/bulk-delete", {"users": [name]}, If_Match='"stale"').status == 400
    assert name in api.names("users")


def test_a_patch_changes_only_what_it_names(api, jobs):
    api.put(f"{JOBS}/options", ttl=3600, max_length=50, rate=5)
    api.request("PATCH", f"{JOBS}/options", {"set": {"max_length": None}, "unset": ["rate"]})
    assert api.get(JOBS)["options"] == {"ttl": 3600, "max_length": None}
    assert api.request("PATCH", f"{JOBS}/options", {"unset": ["colour"]}).status == 400


@pytest.mark.parametrize(
    ("path", "suffix", "bodies"),
    [
        (JOBS, "/options", [{"max_length": 50}, {"max_length": 60}]),
        ("policies/~/cap", "", [{"pattern": each, "definition": {"max-length": 99}} for each in "ab"]),
        ("permissions/~/NAME", "", [EVERYTHING | {"read": each} for each in "ab"]),
        ("vhosts/NAME", "", [{"description": each} for each in "ab"]),
        ("users/NAME", "", [{"tags": each, "redmq": {"keep_password": True}} for each in "ab"]),
    ],
)
def test_an_edit_does_not_undo_anothers_change_or_deletion(api, jobs, name, path, suffix, bodies):
    api.new_user(name)
    path = path.replace("NAME", name)

    def edit(body, etag):
        return api.request("PUT", path + suffix, body, If_Match=f'"{etag}"').status

    api.put(path + suffix, **bodies[0])
    read = api.get(path)["etag"]
    assert (edit(bodies[1], read), edit(bodies[0], read)) == (204, 412)
    read = api.get(path)["etag"]
    api.delete(path)
    assert edit(bodies[0], read) in (404, 412)
    assert api.request("GET", path).status == 404


@pytest.mark.parametrize(
    ("path", "suffix", "bodies"),
    [
        ("policies/~/cap", "", [{"pattern": each, "definition": {"max-length": 99}} for each in "ab"]),
        ("permissions/~/NAME", "", [EVERYTHING | {"read": each} for each in "ab"]),
        ("topic-permissions/~/NAME", "/amq.topic", [{"exchange": "amq.topic", "write": "", "read": k} for k in "ab"]),
        ("schedules/~/daily", "", [{"address": each, "body": "", "every": 86400} for each in "ab"]),
        ("vhosts/NAME-more", "", [{"description": each} for each in "ab"]),
        ("users/NAME", "", [{"tags": each, "redmq": {"keep_password": True}} for each in "ab"]),
    ],
)
def test_a_deletion_spares_what_was_changed_since_it_was_read(api, name, path, suffix, bodies):
    api.new_user(name)
    path, etags = path.replace("NAME", name), []
    for body in bodies:
        api.put(path, **body)
        etags.append((api.get(path)[0] if suffix else api.get(path))["etag"])
    assert [api.request("DELETE", path + suffix, If_Match=f'"{etag}"').status for etag in etags] == [412, 204]


@pytest.mark.parametrize(("holder", "other"), [("user", "max-channels"), ("vhost", "max-queues")])
def test_limits_are_changed_together_and_onto_the_version_that_was_read(api, name, holder, other):
    def edit(values, etag):
        return api.request("PATCH", f"{holder}-limits/{whose}", values, If_Match=f'"{etag}"').status

    def read():
        return api.get(f"{holder}s/{whose}")

    api.new_user(name)
    whose = name if holder == "user" else escape(api.vhost)
    first = read()["limits_etag"]
    assert edit({"max-connections": 5, "max-colours": 1}, first) == 400
    assert edit({"max-connections": 5, other: 0}, first) == 204
    assert edit({"max-connections": 6}, first) == 412
    assert read()["limits"] == {"max-connections": 5, other: 0}
    assert edit({other: None}, read()["limits_etag"]) == 204
    assert read()["limits"] == {"max-connections": 5}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("queues/~/new", lambda number: {"durable": True, "redmq": {"native": True, "options": {"ttl": number}}}),
        ("exchanges/~/new", lambda number: {"durable": True, "arguments": {"n": number}, "redmq": {"native": True}}),
        ("schedules/~/new", lambda number: {"address": "jobs", "body": number, "every": 86400}),
    ],
)
def test_of_several_who_create_one_name_at_once_only_one_does(api, path, body):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda number: api.request("PUT", path, body(number), If_None_Match="*"), range(1, 9))
    assert sorted(answer.status for answer in answers) == [201, *[412] * 7]


def test_of_several_who_create_one_binding_at_once_only_one_does(api, jobs):
    def bind(key):
        return api.request("POST", "bindings/~/e/amq.topic/q/jobs", {"routing_key": key}, If_None_Match="*").status

    with ThreadPoolExecutor(8) as pool:
        for key in "abcde":
            assert sorted(pool.map(bind, [key] * 8)) == [201, *[412] * 7]


def test_a_new_channels_defaults_follow_the_policies_that_match_its_name(api):
    api.put("policies/~/cap", pattern="^tmp", definition={"max-length": 5})
    found = [api.get(f"default-options/~?name={name}&columns=max_length,overflow") for name in ("jobs", "tmp.1")]
    assert found == [{"max_length": None, "overflow": "reject"}, {"max_length": 5, "overflow": "reject"}]


def test_a_user_changes_their_own_password(api, name):
    api.new_user(name).put("whoami/password", password="another")
    assert Api(api.server, "/", name, "another").get("whoami")["name"] == name


def test_an_imports_dry_run_says_what_its_policies_would_drop(api, jobs):
    policies = [{"name": "cap", "pattern": "jobs", "definition": {"max-length": 4}}]
    costs = preview(api, "POST", "definitions/~", {"policies": policies})["costs"]
    assert {vhost: cost["at_least"] for vhost, cost in costs.items()} == {api.vhost: 6}
    assert preview(api, "POST", "definitions/~", {"queues": [{"name": "new"}]})["costs"] == {}


def test_create_only_leaves_a_virtual_host_as_it_is(api):
    assert api.request("PUT", "vhosts/~", {"description": "mine"}, If_None_Match="*").status == 412
    assert api.get("vhosts/~")["description"] == ""
