"""A private Redis that is started with another archive than its own."""

import pytest

from redmq_client import Client
from tests.archive.backlog import MEMORY, drain, files, fill, redmq, send
from tests.support.server import Server

COUNT = 3000
SMALL = ("--redis-max-memory", MEMORY)


@pytest.mark.slow
def test_a_start_that_leaves_out_the_archive_is_refused(tmp_path, folder):
    with Server(tmp_path, *SMALL, "--archive", folder) as server, Client(server.url) as client:
        fill(client, "jobs", COUNT)
    assert f"use the archive at {folder}" in Server(tmp_path, *SMALL).refusal()
    with server, Client(server.url) as client:
        assert drain(client, "jobs", COUNT) == list(range(COUNT))


def test_a_restored_copy_leaves_the_live_archive_alone(start_server, tmp_path, folder):
    live = start_server(*SMALL, "--archive", folder)
    with Client(live.url) as client:
        fill(client, "jobs", COUNT)
        assert redmq("backup", tmp_path / "copy", "--data-dir", live.data_dir)[0] == 0
        send(client, "jobs", range(COUNT, COUNT + 1000))
    segments = set(files(folder))

    drill = Server(tmp_path / "drill", *SMALL, "--archive", folder)
    assert redmq("restore", tmp_path / "copy", "--data-dir", drill.data_dir)[0] == 0
    assert f"{folder} is another" in drill.refusal()
    assert segments <= set(files(folder))
    with Server(tmp_path / "drill", *SMALL) as restored, Client(restored.url) as client:
        assert drain(client, "jobs", COUNT) == list(range(COUNT))
