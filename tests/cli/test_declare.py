"""Declaring, binding, listing, explaining and deleting."""

import json
import stat


def entry(listing, name):
    return next((each for each in listing if each["name"] == name), None)


def words_of_line(result, name):
    return next(line.split() for line in result.stdout.decode().splitlines() if line.startswith(name))


def test_declare_stores_the_options_given_and_keeps_the_others(redmq, name):
    redmq("declare", "channel", name, "--ttl", "60", "--max-length", "5", "--drop-dead", "--overflow", "drop-oldest")
    redmq("declare", "channel", name, "--unlimited", "ttl", "--single-active")
    options = entry(redmq.json("channels"), name)["options"]
    wanted = {"ttl": None, "max_length": 5, "dead_letter": False, "overflow": "drop-oldest", "single_active": True}
    assert wanted.items() <= options.items()


def test_a_binding_is_made_listed_and_removed(redmq, client, name, waiting):
    redmq("declare", "exchange", name, "headers", "--alternate", "fanout")
    assert words_of_line(redmq("exchanges"), name) == [name, "headers", "fanout"]
    binding = f"{name}.in", f"{name}@", "-a", "n:=1", "-a", "kind=a"
    redmq("bind", *binding)
    line = words_of_line(redmq("bindings"), name)
    assert (line[:3], sorted(line[3:])) == ([f"{name}@", "channel", f"{name}.in"], ["kind=a", "n:=1"])
    client.send("hit", f"{name}@", headers={"n": 1, "kind": "a"})
    assert words_of_line(redmq("channels"), name)[:5] == [f"{name}.in", "1", "0", "0", "0"]

    assert "no such binding" in redmq("unbind", *binding[:-2]).stderr
    assert redmq("unbind", *binding).stderr == ""
    assert not [each for each in client.bindings() if each["exchange"] == name]
    redmq("delete", "--exchange", name)
    assert entry(client.exchanges(), name) is None


def test_handlers_lists_the_built_in_ones(redmq):
    assert "built-in" in words_of_line(redmq("handlers"), "topic")


def test_purge_and_delete_count_what_they_drop(redmq, client, name):
    client.send_many([("a", name), ("b", name)])
    assert redmq("purge", name).stderr == "Dropped 2 messages.\n"
    client.send("c", name)
    assert redmq("delete", name).stderr == f"Deleted the channel '{name}' and 1 message.\n"
    assert name in redmq.fails("purge", name)
    assert entry(client.channels(), name) is None


def test_a_person_is_asked_before_messages_are_dropped(redmq, client, name, waiting):
    client.send("kept", name)
    assert "Aborted" in redmq.on_terminal("purge", name, typed=b"n\n")
    assert waiting(name) == ["kept"]
    assert "Dropped 1 message" in redmq.on_terminal("purge", name, typed=b"y\n")


def test_explain_shows_the_path_and_the_near_misses_and_sends_nothing(redmq, client, name, waiting):
    client.declare_exchange(name, "topic")
    client.declare_exchange(f"{name}.next", "headers")
    redmq("bind", f"{name}.next", f"{name}@quick.#", "--to", "exchange")
    client.bind(f"{name}@*.orange.*", channel=f"{name}.orange")
    client.bind(f"{name}.next@", {"n": 1}, channel=name)

    text = redmq("explain", f"{name}@quick.Orange.fox", "-H", "n:=1").stdout.decode()
    assert f"  matched  'quick.#' -> exchange '{name}.next'\n" in text
    assert "word 2 is `Orange`, the binding wants `orange`" in text
    assert text.endswith(f"Reaches channel '{name}'\n")
    text = redmq("explain", f"{name}.next@", "-H", "n=1").stdout.decode()
    assert "is the text `1`" in text and "Unroutable" in text
    assert [each["name"] for each in redmq.json("explain", f"{name}@a.orange.b")["destinations"]] == [f"{name}.orange"]
    assert waiting(name) == waiting(f"{name}.orange") == []


def test_definitions_saved_on_windows_are_imported_and_exported(redmq, client, name, tmp_path):
    definitions = {
        "queues": [{"name": name, "durable": True}],
        "parameters": [{"component": "shovel", "name": "mover", "vhost": "/", "value": {}}],
    }
    source, target = tmp_path / "in.json", tmp_path / "out.json"
    source.write_text(json.dumps(definitions, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert redmq("import", source, "--dry-run").stdout.startswith(b"Would create: queues 1\nSkipped: shovel 'mover'")
    assert entry(client.channels(), name) is None
    assert redmq("import", source).stdout.startswith(b"Created: queues 1\n")

    redmq("export", target)
    assert entry(json.loads(target.read_bytes())["queues"], name)
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert entry(json.loads(redmq("export", "--vhost", "/").stdout)["queues"], name)


def test_an_imports_dry_run_says_what_it_would_drop(redmq, client, name, tmp_path):
    client.send_many((number, name) for number in range(5))
    policy = {"name": name, "pattern": f"^{name}$", "definition": {"max-length": 2, "overflow": "drop-head"}}
    (source := tmp_path / "policy.json").write_text(json.dumps({"policies": [policy]}))
    assert b"  It would remove 3 messages.\n" in redmq("import", source, "--dry-run").stdout


def test_each_wrong_definition_has_a_line_of_its_own(redmq, name):
    wrong = {"exchanges": [{"name": f"{name}.{n}", "type": "topic", "durable": "perhaps"} for n in (1, 2)]}
    importer = redmq.start("import", "-")
    lines = importer.communicate(json.dumps(wrong).encode(), timeout=60)[1].decode().splitlines()
    assert importer.returncode == 1
    assert len([line for line in lines if name in line]) == 2
