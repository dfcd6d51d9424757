"""The two ways of backing up the private Redis that docs/deploying.md gives."""

import shutil
import subprocess

from redmq_client import Client
from tests.service.helpers import send, take
from tests.support.server import Server


def fill(server):
    with Client(server.url) as client, client.channel("errors") as errors:
        errors.bind("topic@*.error")
        errors.send_many((number, "topic@disk.error") for number in range(100))


def check_restored(server):
    send(server.url, "topic@disk.error", "by the restored binding")
    assert take(server.url, "errors", 101) == [*range(100), "by the restored binding"]


def test_a_snapshot_of_a_running_server_restores_messages_and_bindings(start_server, tmp_path):
    server = start_server()
    fill(server)
    backup = ["redis-cli", "-s", "data/redis/redis.sock", "--rdb", tmp_path / "backup.rdb"]
    subprocess.run(backup, cwd=server.directory, check=True, capture_output=True)
    send(server.url, "errors", "after the backup")

    restored = Server(tmp_path / "restored")
    (restored.data_dir / "redis").mkdir(parents=True)
    shutil.copy(tmp_path / "backup.rdb", restored.data_dir / "redis/appendonly.aof")
    with restored:
        restored.kill()
        check_restored(restored.start())


def test_a_copy_of_a_stopped_servers_folder_restores_messages_and_bindings(start_server, tmp_path):
    server = start_server()
    fill(server)
    server.stop()
    restored = Server(tmp_path / "restored")
    shutil.copytree(server.data_dir, restored.data_dir)
    with restored:
        check_restored(restored)
