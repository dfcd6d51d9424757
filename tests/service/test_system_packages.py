"""scripts/install-system-packages, on a make-believe machine whose `sudo` only writes down what it was asked."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/install-system-packages"


@pytest.fixture
def run(tmp_path):
    for tool in ("cut", "grep"):
        (tmp_path / tool).symlink_to(shutil.which(tool))

    def run(wanted, **programs):
        for name, body in {"id": "echo 1000", "systemctl": "", **programs}.items():
            program = tmp_path / name.replace("_", "-")
            program.write_text(f"#!/bin/sh\n{body}\n")
            program.chmod(0o755)
        command = [SCRIPT, *wanted.split()]
        return subprocess.run(
            command, cwd=tmp_path, env={"PATH": tmp_path}, capture_output=True, text=True, check=False
        )

    return run


def test_it_is_silent_when_nothing_is_missing(run):
    done = run("redis git", valkey_server="", git="", apt_get="", sudo='echo "$@"')
    assert (done.returncode, done.stdout) == (0, "")


def test_it_announces_and_installs_only_what_is_missing_and_disables_its_service(run):
    sudo = 'echo "sudo $*"; case $* in *install*) : > installed; esac'
    units = "echo 'epmd.socket enabled'; [ ! -e installed ] || echo 'redis-server.service enabled'"
    done = run("redis git amqp-tools", git="", apt_get="", sudo=sudo, systemctl=units)
    announcement, *steps = done.stdout.splitlines()
    assert done.returncode == 0
    assert announcement.startswith("Installing with sudo apt-get") and announcement.endswith(
        ": redis-server amqp-tools"
    )
    assert [step for step in steps if "install" in step and step.endswith(" redis-server amqp-tools")]
    assert [step for step in steps if "disable" in step] == ["sudo systemctl disable redis-server.service"]


def test_it_uses_homebrew_where_there_is_no_apt(run):
    assert run("redis", brew='echo "brew $*"').stdout.splitlines()[1:] == ["brew install redis"]


def test_without_sudo_it_gives_the_command_to_run(run):
    done = run("redis", apt_get="")
    assert done.returncode == 1 and "apt-get install redis-server" in done.stderr
