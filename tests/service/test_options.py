"""Reading options from the command line and the environment."""

import dataclasses
import os
import re
from pathlib import Path

import click
import pytest

from redmq_server.model.limits import Limits
from redmq_server.service.options import COMMAND, read_options


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for variable in [name for name in os.environ if name.startswith("REDMQ_")]:
        monkeypatch.delenv(variable)


@pytest.fixture
def pem(tmp_path):
    (tmp_path / "server.pem").write_text("only read, here")
    return str(tmp_path / "server.pem")


def read(*words):
    return read_options(words, "redmq serve")


def ports(settings):
    return [(endpoint.front_end, endpoint.port, endpoint.tls) for endpoint in settings.endpoints]


def test_by_default_it_stays_on_loopback_with_a_private_redis(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    settings = read()
    assert settings.host == "127.0.0.1"
    assert ports(settings) == [("native", 6672, False), ("amqp", 5672, False), ("http", 15672, False)]
    assert (settings.redis_url, settings.data_dir) == (None, tmp_path / "redmq")
    assert settings.node.limits == Limits()


def test_a_certificate_leaves_no_plain_port_unless_one_is_asked_for(pem):
    assert ports(read("--tls-cert", pem)) == [("native", 6671, True), ("amqp", 5671, True), ("http", 15671, True)]
    chosen = read("--tls-cert", pem, "--port", "7000", "--amqp-port", "0", "--plain-http-port", "8000")
    assert ports(chosen) == [("native", 7000, True), ("http", 15671, True), ("http", 8000, False)]


def test_options_come_from_the_environment_and_the_command_line_wins(monkeypatch):
    for name, value in {
        "NATIVE_PORT": "7000",
        "AMQP_PORT": "7001",
        "HTTP_PORT": "0",
        "ALLOW_VOLATILE_REDIS": "true",
        "PLUGINS": "/one/my plugins:/two.py",
        "HOST": "",
    }.items():
        monkeypatch.setenv(f"REDMQ_{name}", value)
    settings = read("--amqp-port", "7002")
    assert ports(settings) == [("native", 7000, False), ("amqp", 7002, False)]
    assert settings.allow_volatile_redis
    assert settings.node.plugins == ("/one/my plugins", "/two.py")
    assert settings.host == "127.0.0.1"


def test_the_variable_that_kubernetes_sets_is_ignored(monkeypatch):
    monkeypatch.setenv("REDMQ_PORT", "tcp://127.0.0.1:1")
    assert ports(read())[0] == ("native", 6672, False)


@pytest.mark.parametrize("limit", [field.name for field in dataclasses.fields(Limits)])
def test_each_limit_is_an_option_and_a_variable(limit, monkeypatch):
    monkeypatch.setenv(f"REDMQ_{limit.upper()}", "77")
    assert getattr(read().node.limits, limit) == 77
    assert getattr(read(f"--{limit.replace('_', '-')}", "78").node.limits, limit) == 78


def test_each_option_has_help_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/server.md").read_text()
    assert [option.name for option in COMMAND.params if not option.help] == []
    assert [option.name for option in COMMAND.params if not re.search(f"`{option.opts[0]}[ `]", manual)] == []


@pytest.mark.parametrize(("text", "size"), [("4096", 4096), ("64k", 2**16), ("512mb", 2**29), ("2 GiB", 2**31)])
def test_sizes_take_units(text, size):
    assert read("--max-body-bytes", text).node.limits.max_body_bytes == size


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--port 70000", "--port"),
        ("--workers 0", "--workers"),
        ("--max-body-bytes lots", "--max-body-bytes.*not a size"),
        ("--lease-seconds nan", "--lease-seconds"),
        ("--lease-seconds 0", "above zero"),
        ("--port 5672", "--port and --amqp-port are both 5672"),
        ("--port 0 --amqp-port 0 --http-port 0", "nothing could connect"),
        ("--plain-port 7000", "needs --tls-cert"),
        ("--tls-client-ca PEM", "needs --tls-cert"),
        ("--tls-cert missing.pem", "missing.pem.*does not exist"),
        ("--redis=", "--redis is empty"),
        ("--redis redis://127.0.0.1:1 --redis-max-memory 1gb", "private Redis"),
        ("--redis-max-memory 512", "omit the unit"),
        ("--admin-user ann", "REDMQ_ADMIN_PASSWORD"),
        ("--admin-password-file PEM", "--admin-user"),
    ],
)
def test_a_mistake_is_named(words, complaint, pem):
    with pytest.raises(click.UsageError) as caught:
        read(*words.replace("PEM", pem).split())
    assert re.search(complaint, caught.value.format_message())


@pytest.mark.parametrize("saved", [b" s3cret", b" s3cret\n", b"\xef\xbb\xbf s3cret\r\n"])
def test_a_password_file_is_read_as_editors_save_it(saved, tmp_path):
    (tmp_path / "password").write_bytes(saved)
    settings = read("--admin-user", "ann", "--admin-password-file", str(tmp_path / "password"))
    assert settings.node.administrator == ("ann", " s3cret")


def test_secrets_are_in_neither_repr_nor_errors(monkeypatch):
    monkeypatch.setenv("REDMQ_ADMIN_PASSWORD", "s3cret")
    assert "s3cret" not in repr(read("--admin-user", "ann", "--redis", "redis://:s3cret@127.0.0.1:1"))
    for words in (["redis://:s3cret@127.0.0.1:1"], ["--redsi=redis://:s3cret@127.0.0.1:1"]):
        with pytest.raises(click.UsageError) as caught:
            read(*words)
        assert "s3cret" not in caught.value.format_message()
