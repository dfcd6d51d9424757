"""The release that wrote storage format 1, taken from this repository's history."""

import subprocess

import pytest

from tests.support.pages import ROOT
from tests.support.server import Server

COMMIT = "c8bcfa2"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder for PYTHONPATH."""
    command = ["git", "archive", COMMIT, "redmq_server", "redmq_client"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout's history does not have the released commit {COMMIT}")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    # The release would otherwise find today's twisted/plugins through the editable install, and fail to load them.
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.path[:] = [p for p in sys.path if p != {str(ROOT)!r}]\n")
    return folder


class OldServer(Server):
    """It runs the release until it is upgraded, and then today's code on the same ports and data."""

    def __init__(self, directory, released, **settings):
        self._code = directory / "code"
        super().__init__(directory, env={"PYTHONPATH": str(self._code)}, **settings)
        self._code.symlink_to(released)

    def upgrade(self):
        self._code.unlink()
        return self
