"""`redmq backup` and `redmq restore`."""

import io
import shutil
import subprocess
import tarfile
import threading

import pytest

from redmq_client import Client
from tests.archive.backlog import COUNT, MEMORY, drain, files, fill, number, redmq, send, wait_until_empty
from tests.support.channels import listed
from tests.support.server import Server
from tests.support.wait import wait_until


def test_a_backup_of_a_busy_broker_is_of_one_moment(start_server, tmp_path):
    server, done = start_server("--redis-max-memory", MEMORY), threading.Event()

    def pass_through():
        with Client(server.url) as client:
            sent = COUNT
            while not done.is_set():
                send(client, "jobs", range(sent, sent := sent + 200))
                drain(client, "jobs", 200)

    with Client(server.url) as client:
        fill(client, "jobs")
    (traffic := threading.Thread(target=pass_through)).start()
    status, said = redmq("backup", tmp_path / "copy", "--data-dir", server.data_dir)
    done.set()
    traffic.join()
    assert status == 0, said
    assert (tmp_path / "copy").stat().st_mode & 0o077 == 0

    restored = Server(tmp_path / "restored", "--redis-max-memory", MEMORY)
    assert redmq("restore", tmp_path / "copy", "--data-dir", restored.data_dir)[0] == 0
    with restored, Client(restored.url) as client:
        wait_until(lambda: listed(client, "jobs")["in_flight"] == 0)
        count = listed(client, "jobs")["ready"]
        assert COUNT <= count <= COUNT + 200
        taken = drain(client, "jobs", count)
        assert taken == list(range(taken[0], taken[0] + count))
        wait_until_empty(restored.redis(), restored.data_dir / "archive")
    assert "missing" not in restored.log


@pytest.mark.slow
def test_segments_outlast_their_messages_while_a_backup_holds_them(client, server, name):
    fill(client, name)
    redis, kept = server.redis(), set(files(server.archive))
    redis.hset("redmq:archive:{%control}", "backup:0a", redis.time()[0] * 1000 + 600_000)
    drain(client, name, COUNT)
    assert kept <= set(files(server.archive))
    # As when the backup has died.
    redis.hset("redmq:archive:{%control}", "backup:0a", 1)
    wait_until_empty(redis, server.archive)


@pytest.mark.slow
def test_a_file_that_is_not_whole_restores_nothing(start_server, tmp_path):
    server = start_server("--redis-max-memory", MEMORY)
    with Client(server.url) as client:
        fill(client, "jobs")
    assert redmq("backup", tmp_path / "copy", "--data-dir", server.data_dir)[0] == 0
    data = (tmp_path / "copy").read_bytes()
    with tarfile.open(tmp_path / "copy") as tar:
        last = tar.getmembers()[-1].offset
    with tarfile.open(fileobj=(escaping := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("archive/../../escaped"), io.BytesIO())

    def flipped(at):
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    for bad in (b"", b"text", data[:100_000], data[:last], flipped(100_000), flipped(last - 9999), escaping.getvalue()):
        (tmp_path / "bad").write_bytes(bad)
        status, said = redmq("restore", tmp_path / "bad", "--data-dir", tmp_path / "new")
        assert (status, "is not a whole backup" in said) == (1, True), said
        assert {path.name for path in (tmp_path / "new").rglob("*")} == {"broker.lock", "redis"}
    assert "Another RedMQ" in redmq("restore", tmp_path / "copy", "--data-dir", server.data_dir)[1]
    server.stop()
    assert "is not empty" in redmq("restore", tmp_path / "copy", "--data-dir", server.data_dir)[1]
    assert "Cannot reach a private Redis" in redmq("backup", tmp_path / "copy", "--data-dir", server.data_dir)[1]
    assert (tmp_path / "copy").read_bytes() == data


@pytest.mark.slow
def test_a_backup_names_what_it_lacks_and_a_bare_snapshot_has_its_segments_named(start_server, tmp_path):
    server = start_server("--redis-max-memory", MEMORY)
    with Client(server.url) as client:
        fill(client, "jobs")
    names = files(server.data_dir / "archive")[:10]
    snapshot = ["redis-cli", "-s", "data/redis/redis.sock", "--rdb", tmp_path / "bare.rdb"]
    subprocess.run(snapshot, cwd=server.directory, check=True, capture_output=True)
    (server.data_dir / "archive" / names[3]).unlink()
    status, said = redmq("backup", tmp_path / "copy", "--data-dir", server.data_dir)
    assert (status, f"segment {names[3]} is missing" in said) == (1, True)

    restored = Server(tmp_path / "restored")
    (restored.data_dir / "redis").mkdir(parents=True)
    shutil.copy(tmp_path / "bare.rdb", restored.data_dir / "redis/appendonly.aof")
    with restored:
        wait_until(lambda: all(f"segment {name} is missing" in restored.log for name in names))


@pytest.mark.slow
@pytest.mark.parametrize("diskless", ["yes", "no"])
def test_your_own_redis_is_backed_up_from_any_database(redis, start_server, tmp_path, diskless):
    redis.command("CONFIG", "SET", "repl-diskless-sync", diskless)
    with Client(start_server(redis=f"{redis.url}/3").url) as client:
        send(client, "jobs", range(10))
    assert redmq("backup", tmp_path / "copy", env={"REDMQ_REDIS": f"{redis.url}/3"})[0] == 0
    assert "No such file" in redmq("backup", tmp_path / "nowhere/copy", "--redis", redis.url)[1]
    restored = Server(tmp_path / "restored")
    assert redmq("restore", tmp_path / "copy", "--data-dir", restored.data_dir)[0] == 0
    with restored, Client(restored.url) as client:
        assert list(map(number, client.peek("jobs", 0, 20))) == list(range(10))
