"""What a command would cost is shown before it is done."""

import pytest


@pytest.fixture
def jobs(client, name):
    client.declare_exchange(name, "topic")
    client.bind(f"{name}@#", channel=name)
    client.send_many((body, name) for body in "abc")
    return name


def test_a_question_shows_what_would_go_and_no_leaves_it(redmq, jobs, waiting):
    shown = redmq.on_terminal("delete", jobs, typed=b"n\n")
    assert "remove 3 messages" in shown and "delete 1 binding" in shown and "Aborted" in shown
    assert redmq("purge", jobs, "--dry-run").stdout == b"It would remove 3 messages.\n"
    assert waiting(jobs) == [*"abc"]


def test_new_options_are_questioned_only_if_messages_would_go(redmq, jobs, waiting):
    words = "declare", "channel", jobs, "--overflow", "drop-oldest", "--max-length"
    assert redmq.on_terminal(*words, "3") == ""
    shown = redmq.on_terminal(*words, "1", typed=b"n\n")
    assert "max_length from 3 to 1, and make dead letters of 2 messages" in shown and "Aborted" in shown
    assert waiting(jobs) == [*"abc"]


def test_a_dry_run_names_what_a_policy_would_govern_and_creates_nothing(redmq, client, jobs):
    said = redmq("policy", "set", jobs, f"^{jobs}", '{"message-ttl": 1}', "--apply-to", "queues", "--dry-run").stdout
    assert b"remove 1 to 3 messages" in said
    assert f"It would apply to '{jobs}'.".encode() in said
    assert redmq("declare", "stream", f"{jobs}.new", "--dry-run").stdout == b"It would be created.\n"
    assert jobs not in [policy["name"] for policy in client.policies()]
    assert f"{jobs}.new" not in [channel["name"] for channel in client.channels()]
