"""Runs the code blocks of a Markdown page in order, as a reader would, in a scratch folder with a broker of its own.

- `sh` blocks share one shell, which stops at the first failure, and `python` blocks share one interpreter.
- A block whose first line is `# file: NAME` is written to that file instead.
- A `text output` block holds lines that the block before it must print, in order. `...` stands for anything.
- A line `redmq serve OPTIONS` kills the page's broker and starts it again with those options, on the same data.
- RedMQ's default ports are replaced by the broker's, and a client that is left on a default port fails the page.
"""

import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.server import Server, clean_environment

ROOT = Path(__file__).parents[2]
BLOCK_SECONDS = 120

FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)
FILE_COMMENT = re.compile(r"# file: ([\w-][\w.-]*(?:/[\w-][\w.-]*)*)\n")
SERVE_LINE = re.compile(r"^redmq serve\b((?:.*\\\n)*.*)$", re.MULTILINE)
PLACED_OPTION = re.compile(r"--(host|port|amqp-port|http-port|redis|data-dir)(?![\w-])")
TOOL_ON_ITS_DEFAULT_PORT = re.compile(
    r"\b(redis-cli|rabbitmqadmin|amqp-(?:publish|consume|get|declare-queue|delete-queue))\b"
    r"(?!(?:.*\\\n)*?.*\s(-[pPsu]|--port|--url)\b)"
)

# Each interpreter reads the names of files to run from one descriptor, and reports each success on another.
SHELL = 'set -e; while read -r _block <&"$1"; do . "$_block"; echo >&"$2"; done'
PYTHON = """
import sys

def _serve(names, reports):
    def refuse_default_ports(event, arguments):
        if event == "socket.connect" and arguments[1][1] in (5672, 6379, 6672, 15672):
            raise RuntimeError(f"the example connects to the default port {arguments[1][1]}")

    sys.addaudithook(refuse_default_ports)
    for name in open(names):
        with open(name.strip()) as file:
            exec(compile(file.read(), file.name, "exec"), globals())
        with open(reports, "w", closefd=False) as file:
            print(file=file)

_serve(int(sys.argv.pop(1)), int(sys.argv.pop(1)))
"""
COMMANDS = {"sh": ["bash", "-c", SHELL, "bash"], "python": [sys.executable, "-u", "-c", PYTHON]}


class Block(NamedTuple):
    line: int
    language: str
    text: str


def blocks_of(page):
    blocks = []
    for match in FENCE.finditer(page):
        text = re.sub(f"(?m)^{match[1]}", "", match[3])
        blocks.append(Block(page.count("\n", 0, match.start()) + 1, match[2].strip(), text))
    return blocks


def has_examples(page):
    return any(block.language in COMMANDS for block in blocks_of(page))


def run_page(page, folder):
    """Raise AssertionError, naming the line, at the first block that fails."""
    with ExitStack() as stack:
        reader = Reader(folder, stack)
        for block in blocks_of(page):
            try:
                reader.follow(block)
            except AssertionError as error:
                raise AssertionError(f"the block at line {block.line}: {error}\n\n{block.text}") from None


class PageServer(Server):
    def __init__(self, directory):
        super().__init__(directory)
        self._own_arguments = self._arguments

    def restart(self, options):
        self.kill()
        self._arguments = self._own_arguments + options
        self.start()


class Reader:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self._server = server = stack.enter_context(PageServer(folder / "reader"))
        if (ROOT / "examples").exists():
            shutil.copytree(ROOT / "examples", server.directory / "examples")
        self._ports = {"6672": str(server.port), "5672": str(server.amqp_port), "15672": str(server.http_port)}
        self._environment = clean_environment(
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            HOME=str(folder),
            XDG_DATA_HOME=str(folder),
            AMQP_URL=server.amqp_url,
            REDMQ_URL=server.url,
            REDMQ_HTTP_URL=server.http_url,
            # A server that a page starts in some other way finds these taken, and fails rather than use the defaults.
            REDMQ_DATA_DIR=str(server.data_dir),
            REDMQ_NATIVE_PORT=str(server.port),
            REDMQ_AMQP_PORT=str(server.amqp_port),
            REDMQ_HTTP_PORT=str(server.http_port),
        )
        self._interpreters = {}
        self._printed = ""

    def follow(self, block):
        text = re.sub(r"\b(6672|1?5672)\b", lambda match: self._ports[match[0]], block.text)
        if comment := FILE_COMMENT.match(text):
            path = self._server.directory / comment[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        elif block.language == "text output":
            self._expect(text)
        elif block.language == "python":
            self._printed = self._run("python", text)
        elif block.language == "sh":
            self._printed = self._run_shell(text)

    def _run_shell(self, text):
        tool = TOOL_ON_ITS_DEFAULT_PORT.search(re.sub(r"(?m)(^|\s)#.*", "", text))
        assert not tool, f"{tool[1]} would use its default port"
        first, *rest = SERVE_LINE.split(text)
        printed = self._run("sh", first)
        for options, commands in zip(rest[::2], rest[1::2], strict=True):
            assert not PLACED_OPTION.search(options), "the test chooses the broker's addresses and storage"
            logged = len(self._server.log)
            self._server.restart([word for word in shlex.split(options.replace("\\\n", ""), True) if word != "&"])
            printed += self._server.log[logged:] + self._run("sh", commands)
        return printed

    def _run(self, language, text):
        if language not in self._interpreters:
            self._interpreters[language] = Interpreter(
                COMMANDS[language], self._folder / language, self._server.directory, self._environment
            )
            self._stack.callback(self._interpreters[language].close)
        return self._interpreters[language].run(text)

    def _expect(self, text):
        printed = iter(self._printed.splitlines())
        for line in filter(None, text.splitlines()):
            pattern = ".*".join(map(re.escape, line.rstrip().split("...")))
            found = any(re.fullmatch(pattern, each.rstrip()) for each in printed)
            assert found, f"{line!r} is not in what was printed:\n{self._printed}"


class Interpreter:
    def __init__(self, command, scratch, cwd, environment):
        self._source, self._output = scratch.with_suffix(".block"), scratch.with_suffix(".output")
        their_names, self._names = os.pipe()
        self._reports, their_reports = os.pipe()
        with self._output.open("ab") as output:
            self._process = subprocess.Popen(
                [*command, str(their_names), str(their_reports)],
                pass_fds=(their_names, their_reports),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env=environment,
                start_new_session=True,
            )
        os.close(their_names)
        os.close(their_reports)

    def run(self, text):
        """Return what `text` prints."""
        start = self._output.stat().st_size
        self._source.write_text(text)
        os.write(self._names, f"{self._source}\n".encode())
        for _ in range(BLOCK_SECONDS * 10):
            # A job in the background keeps the pipe open, so its end does not always show a failure.
            if (answered := select.select([self._reports], [], [], 0.1)[0]) or self._process.poll() is not None:
                break
        succeeded = answered and os.read(self._reports, 1)
        printed = self._output.read_bytes()[start:].decode(errors="replace")
        assert succeeded, f"it failed or did not end:\n{printed}"
        return printed

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._names)
        os.close(self._reports)
