"""`redmq reload`, `redmq handlers` and exchange arguments."""

import json

from redmq_client import Client

PLUGIN = """
from redmq_server import Channel, router

@router.route(pure=True)
class fixed:
    def route(self, address, message):
        return {address: [Channel("NAME")]}
"""


def test_a_broker_that_fails_to_reload_is_named_and_then_differs(redmq, start_server, tmp_path):
    files = [tmp_path / "one" / "fixed.py", tmp_path / "two" / "fixed.py"]
    for file in files:
        file.parent.mkdir()
        file.write_text(PLUGIN)
    first = start_server(plugins=files[:1])
    redis_url = redmq("redis-url", "--data-dir", first.data_dir).stdout.decode().strip()
    second = start_server("--archive", first.data_dir / "archive", plugins=files[1:], redis=redis_url)
    assert redmq("handlers", "--url", first.url).stderr == ""

    files[0].write_text(PLUGIN.replace("NAME", "new"))
    files[1].write_text(PLUGIN + "oops\n")
    process = redmq.start("reload", "--url", first.url)
    output, said = (data.decode() for data in process.communicate())
    assert process.returncode == 1 and "failed on 1 of 2 brokers" in said
    assert f":{first.pid}: changed fixed" in output and f":{second.pid}: failed" in output and str(files[1]) in output
    with Client(first.url) as client:
        assert list(client.send("x", "fixed@").created) == ["new"]

    result = redmq("handlers", "--json", "--url", second.url)
    differing = [(row["name"], row["source"]) for row in json.loads(result.stdout) if row["differs"]]
    assert sorted(differing) == [("fixed", str(file)) for file in files]
    assert "The brokers differ on 'fixed'" in result.stderr


def test_an_exchanges_arguments_are_replaced_kept_and_removed(redmq, client, name):
    def arguments_after(*words):
        redmq("declare", "exchange", name, "topic", *words)
        return next(each["arguments"] for each in client.exchanges() if each["name"] == name)

    assert arguments_after("--argument", "canary:=5", "-a", "to=new") == {"canary": 5, "to": "new"}
    assert arguments_after("--argument", "canary:=50") == arguments_after() == {"canary": 50}
    assert arguments_after("--no-arguments") == {}
