"""Schedules travel in exports and imports."""

import json

import pytest

from redmq_client import Client, Invalid
from tests.support.wait import wait_until

NIGHTLY = {"name": "nightly", "user": "guest", "routing_key": "jobs", "cron": "30 2 * * *"}


def load(client, *schedules):
    return client.import_definitions(json.dumps({"schedules": schedules}).encode())


def timings(client):
    return [
        {key: each[key] for key in ("name", "address", "cron", "every", "timezone", "user")}
        for each in client.schedules()
    ]


def test_an_exported_schedule_runs_where_it_is_imported(api, native, name):
    headers = {"tags": ["a", None], "n": 1.5}
    native.schedule("nightly", b"\x00\xff", "topic@a.b", cron="30 2 * * MON", timezone="Europe/Paris")
    native.schedule("often", {"n": "é"}, "jobs", every=0.1, headers=headers)
    exported = json.dumps(native.export_definitions(api.vhost)).encode()
    assert native.import_definitions(exported)["unchanged"]["schedules"] == 2
    other = api.new_vhost(name)
    with Client(other.url) as copy:
        assert copy.import_definitions(exported)["created"]["schedules"] == 2
        assert timings(copy) == timings(native)
        assert copy.export_definitions(name)["schedules"] == json.loads(exported)["schedules"]
        with copy.channel("jobs") as jobs:
            tick = wait_until(lambda: jobs.receive(timeout=1))
        assert (tick.body, {key: tick.headers[key] for key in headers}) == ({"n": "é"}, headers)
    other.delete("vhosts/~")


def test_a_schedule_that_differs_is_replaced_and_named(api, native):
    load(native, NIGHTLY)
    assert load(native, NIGHTLY | {"cron": "0 3 * * *"})["updated"] == [f"schedule 'nightly' in vhost {api.vhost!r}"]
    assert [each["cron"] for each in native.schedules()] == ["0 3 * * *"]


def test_a_schedule_whose_user_is_gone_is_skipped(native):
    [skipped] = load(native, NIGHTLY | {"user": "absent"})["skipped"]
    assert "'absent'" in skipped["reason"]
    assert native.schedules() == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"cron": "61 * * * *"}, "cron line"),
        ({"timezone": "Mars/Olympus"}, "time zone"),
        ({"every": 5}, "either"),
        ({"payload": "%", "payload_encoding": "base64"}, "base64"),
    ],
)
def test_a_bad_schedule_is_named_and_nothing_is_imported(native, fault, cause):
    with pytest.raises(Invalid, match=f"schedule 'bad' .*{cause}"):
        load(native, NIGHTLY, NIGHTLY | {"name": "bad"} | fault)
    assert native.schedules() == []
