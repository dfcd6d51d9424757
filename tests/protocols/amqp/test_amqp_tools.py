"""Debian's amqp-tools, which are built on the C client."""

import subprocess

import pytest


@pytest.fixture
def tool(broker):
    def tool(command, *arguments, text=None, check=True):
        line = [f"amqp-{command}", "--url", broker.amqp_url, *arguments]
        return subprocess.run(line, input=text, capture_output=True, text=True, timeout=60, check=check)

    return tool


def test_lines_are_published_and_consumed(tool, name):
    assert tool("declare-queue", "--queue", name, "--durable").stdout == f"{name}\n"
    tool("publish", "--routing-key", name, "--persistent", "--line-buffered", text="one\ntwo\nthree\nfour\n")
    assert tool("consume", "--queue", name, "--count", "2", "cat").stdout == "one\ntwo\n"
    assert tool("get", "--queue", name).stdout == "three\n"
    assert tool("delete-queue", "--queue", name).stdout == "1\n"


def test_a_large_body_comes_back_whole(tool, name):
    body = "0123456789" * 100_000
    tool("declare-queue", "--queue", name)
    tool("publish", "--routing-key", name, text=body)
    assert tool("get", "--queue", name).stdout == body


def test_a_missing_queue_is_named(tool, name):
    assert f"NOT_FOUND - no queue '{name}' in vhost '/'" in tool("get", "--queue", name, check=False).stderr
