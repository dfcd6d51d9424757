"""RedMQ installed outside the checkout, with only the dependencies that it declares."""

import shutil
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest

from tests.service.helpers import send, take
from tests.support.server import Server, clean_environment

ROOT = Path(__file__).parents[2]
PACKAGES = ("redmq_client", "redmq_server", "twisted")

# The first test waits for pip to fetch every dependency.
pytestmark = pytest.mark.timeout(600)


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, env=clean_environment(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(venv, *arguments):
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", *arguments)


def install(venv, source):
    pip(venv, "install", "--no-compile", "--constraint", ROOT / "requirements.lock", source)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository whose one commit is the working tree as it stands."""
    folder = tmp_path_factory.mktemp("repository")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "dropin.cache"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != ".git":
            shutil.copy(file, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built by way of the source distribution, so that a file missing from either is noticed."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(repository, wheel):
    sources = run("git", "ls-files", *PACKAGES, cwd=repository).splitlines()
    assert {".py", ".lua", ".js", ".html", ".typed"} <= {Path(name).suffix for name in sources}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == set(sources)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_redmq_and_twistd_redmq_work_once_installed(source, wheel, repository, venv, tmp_path):
    pip(venv, "uninstall", "--yes", "redmq")
    assert not (venv / "bin/redmq").exists()
    install(venv, wheel if source == "wheel" else f"git+{repository.as_uri()}")

    with Server(tmp_path, command=[venv / "bin/redmq", "serve"]) as server:
        run(venv / "bin/redmq", "send", "--url", server.url, "jobs", "first", cwd=tmp_path)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.http_url) as console:
            assert b"RedMQ" in console.read()
    with Server(tmp_path, command=[venv / "bin/twistd", "--nodaemon", "redmq"]) as server:
        send(server.url, "jobs", "second")
        assert take(server.url, "jobs", 2) == ["first", "second"]
