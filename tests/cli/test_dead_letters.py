"""`peek` and `replay`."""


def test_peek_pages_through_a_channel_and_takes_nothing(redmq, client, name, waiting):
    client.send_many((n, name) for n in range(1200))
    shown = redmq.json_lines("peek", name, "--start", "5", "--count", "1100")
    assert [message["body"] for message in shown] == list(range(5, 1105))
    assert len(waiting(name)) == 1200


def test_dead_letters_show_their_cause_and_go_back_by_id_or_all(redmq, client, name, waiting):
    with client.channel(name) as channel:
        ids = [channel.send(body, name).id for body in "abc"]
        for message in channel.messages(limit=3):
            message.reject("no such customer")
    dead = f"{name}.dead"

    line = redmq("peek", dead).stdout.decode().splitlines()[2]
    assert line.startswith(ids[1]) and line.endswith(f"rejected in {name}: no such customer")
    assert f"dead letters are on {dead!r}" in redmq("replay", name).stderr
    assert redmq("replay", dead, ids[1]).stderr == "Replayed 1 message.\n"
    assert (waiting(name), waiting(dead)) == (["b"], ["a", "c"])
    assert "1 of the ids is not" in redmq.fails("replay", dead, ids[1])
    assert redmq("replay", dead).stderr == "Replayed 2 messages.\n"
    assert (waiting(name), waiting(dead)) == (["b", "a", "c"], [])


def test_replay_fails_for_what_it_cannot_send_and_leaves_it(redmq, client, name, waiting):
    client.send("alive", name)
    assert "not a dead letter" in redmq.fails("replay", name)
    assert waiting(name) == ["alive"]


def test_the_id_that_peek_shows_names_the_channel_of_death_in_its_own_case(redmq, client, name, waiting):
    name = f"{name}-Jobs"
    with client.channel(name) as channel:
        sent = channel.send("a", name).id
        channel.receive(30).reject()
    [letter] = redmq.json_lines("peek", f"{name}.dead")
    assert (
        letter["replay_id"] == f"{sent}@{name}" and letter["replay_id"] in redmq("peek", f"{name}.dead").stdout.decode()
    )
    assert redmq("replay", f"{name}.dead", letter["replay_id"]).stderr == "Replayed 1 message.\n"
    assert waiting(name) == ["a"]
