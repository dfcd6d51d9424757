"""An archive in S3, which moto plays on a loopback port."""

import logging

import pytest

from redmq_client import Client
from tests.archive.backlog import COUNT, alarms, drain, fill, redmq, send
from tests.support.proxy import Proxy
from tests.support.redis import free_port
from tests.support.server import Server
from tests.support.wait import wait_until

URL = "s3://backlogs/production"
LOGIN = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}


@pytest.fixture
def s3(monkeypatch):
    """A proxy in front of it. `s3.env` leads a broker there, and `s3.names()` lists the bucket."""
    settings = {name.upper(): value for name, value in LOGIN.items()}
    settings |= {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    moto.start()
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1", **LOGIN)
    client.create_bucket(Bucket="backlogs")

    def names():
        return [each["Key"] for each in client.list_objects_v2(Bucket="backlogs").get("Contents", [])]

    with Proxy(port) as proxy:
        proxy.env = settings | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}", "AWS_ALLOW_HTTP": "true"}
        proxy.names = names
        yield proxy
    for name in names():
        client.delete_object(Bucket="backlogs", Key=name)
    moto.stop()


def test_one_broker_drains_what_another_put_there(redis, s3, start_server):
    first = start_server("--archive", URL, redis=redis, env=s3.env)
    with Client(first.url) as client:
        fill(client, "jobs")
    first.stop()
    assert len(s3.names()) > 10
    with Client(start_server("--archive", URL, redis=redis, env=s3.env).url) as client:
        assert drain(client, "jobs", COUNT) == list(range(COUNT))
    wait_until(lambda: s3.names() == ["production/group.json"])


@pytest.mark.slow
def test_a_store_that_stalls_delays_only_its_own_messages_even_across_a_start(redis, s3, start_server):
    server = start_server("--archive", URL, redis=redis, env=s3.env)
    with Client(server.url) as client:
        fill(client, "jobs")
    server.stop()
    s3.stall()
    with Client(server.start().url) as client:
        assert "has not answered" in alarms(server)["archive"]
        send(client, "other", range(20))
        assert drain(client, "other", 20) == list(range(20))
        assert drain(client, "jobs", 20) == list(range(20))
        s3.resume()
        assert drain(client, "jobs", COUNT - 20) == list(range(20, COUNT))
    wait_until(lambda: not alarms(server))


@pytest.mark.slow
def test_it_is_backed_up_into_a_data_folder(redis, s3, start_server, tmp_path):
    with Client(start_server("--archive", URL, redis=redis, env=s3.env).url) as client:
        fill(client, "jobs")
    assert redmq("backup", tmp_path / "copy", "--redis", redis.url, env=s3.env)[0] == 0
    restored = Server(tmp_path / "restored")
    assert redmq("restore", tmp_path / "copy", "--data-dir", restored.data_dir)[0] == 0
    with restored, Client(restored.url) as client:
        assert drain(client, "jobs", COUNT) == list(range(COUNT))


@pytest.mark.slow
def test_a_wrong_address_is_refused_at_the_start(redis, s3, start_server, tmp_path):
    def refusal(url):
        return Server(tmp_path / "refused", "--archive", url, redis=redis, env=s3.env).refusal()

    assert "neither a folder nor an s3://" in refusal("ftp://127.0.0.1/backlogs")
    assert "s3://no-such-bucket" in refusal("s3://no-such-bucket")
    start_server("--archive", URL, redis=redis, env=s3.env)
    assert f"use the archive at {URL}" in refusal("s3://backlogs/staging")
