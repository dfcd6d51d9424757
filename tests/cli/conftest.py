"""The tests run the installed `redmq` program."""

import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import clean_environment

PROGRAM = Path(sys.executable).with_name("redmq")


class Redmq:
    def __init__(self, url):
        self._environment = clean_environment(REDMQ_URL=url, TERM="xterm")
        self._started = []

    def __call__(self, *arguments, stdin=b""):
        """Run a command that must succeed. The result has `stdout` as bytes and `stderr` as text."""
        result = self._run(arguments, stdin)
        assert result.returncode == 0, result.stderr
        return result

    def fails(self, *arguments, stdin=b""):
        """Run a command that must fail with one line, and return that line."""
        result = self._run(arguments, stdin)
        lines = [line for line in result.stderr.splitlines() if not line.startswith("Created the channel")]
        assert result.returncode in (1, 2) and len(lines) == 1 and lines[0].startswith("Error: "), result.stderr
        return lines[0]

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def json_lines(self, *arguments):
        return [json.loads(line) for line in self(*arguments, "--json").stdout.splitlines()]

    def start(self, *arguments, **streams):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        process = subprocess.Popen([PROGRAM, *arguments], env=self._environment, bufsize=0, **streams)
        self._started.append(process)
        return process

    def on_terminal(self, *arguments, typed=b"", **streams):
        """What a terminal is sent by the command."""
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs) | streams
        process = self.start(*arguments, start_new_session=True, **streams)
        os.close(theirs)
        os.write(ours, typed)
        shown = b""
        # Linux reports the end of a terminal as an error.
        with contextlib.suppress(OSError):
            while data := os.read(ours, 2**16):
                shown += data
        os.close(ours)
        process.wait()
        return shown.decode().replace("\r\n", "\n")

    def close(self):
        for process in self._started:
            with process:
                process.kill()

    def _run(self, arguments, stdin):
        result = subprocess.run(
            [PROGRAM, *arguments], input=stdin, capture_output=True, env=self._environment, check=False
        )
        result.stderr = result.stderr.decode()
        return result


@pytest.fixture
def redmq(server):
    with contextlib.closing(Redmq(server.url)) as program:
        yield program


@pytest.fixture
def waiting(client):
    """The bodies that wait on a channel."""

    def bodies(channel):
        found = []
        while page := client.peek(channel, len(found), 1000):
            found += [message.body for message in page]
        return found

    return bodies
