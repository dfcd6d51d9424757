"""Options from a TOML file."""

import click
import pytest

from tests.service.test_options import no_inherited_settings, ports, read  # noqa: F401


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "redmq.toml").write_bytes(text.encode(encoding))
        return str(tmp_path / "redmq.toml")

    return write


def test_the_environment_and_the_command_line_win_over_the_file(config, monkeypatch):
    monkeypatch.setenv("REDMQ_CONFIG", config("port = 7000\namqp-port = 7001\nhttp_port = 7002"))
    monkeypatch.setenv("REDMQ_AMQP_PORT", "8001")
    assert [port for _, port, _ in ports(read("--http-port", "9002"))] == [7000, 8001, 9002]


def test_each_kind_of_value_is_read_as_editors_save_it(config):
    lines = ["watch = true", 'max-body-bytes = "1mb"', "max-header-bytes = 4096", "wait-seconds = 0.5"]
    lines += ['login-seconds = "2m"', 'http-host-name = "mq.example.com"']
    node = read("--config", config("\r\n".join(lines), "utf-8-sig")).node
    assert (node.watch, node.host_names[1:]) == (True, ("mq.example.com",))
    assert (node.limits.max_body_bytes, node.limits.max_header_bytes) == (2**20, 4096)
    assert (node.limits.wait_seconds, node.limits.login_seconds) == (0.5, 120)


def test_paths_start_from_the_files_folder(config, tmp_path):
    settings = read("--config", config('data-dir = "data"\narchive = "old"\nplugins = ["a.py", "/b.py"]'))
    assert (settings.data_dir, settings.archive) == (tmp_path / "data", str(tmp_path / "old"))
    assert settings.node.plugins == (str(tmp_path / "a.py"), "/b.py")
    assert read("--config", config('archive = "s3://bucket/mq"')).archive == "s3://bucket/mq"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("worker = 2", "'worker' is not an option. Did you mean 'workers'?"),
        ("REDMQ_AMQP_PORT = 2", "Did you mean 'amqp-port'?"),
        ('admin-password = "s3cret"', "Did you mean 'admin-password-file'?"),
        ('config = "other.toml"', "'config' is not an option"),
        ("[server]\nport = 1", "'server' is a table"),
        ("amqp-port = 1\namqp_port = 2", "'amqp_port' is there twice"),
        ('data-dir = ""', "is empty"),
        ('watch = "false"', "true or false"),
        ("workers = true", "text or a number"),
        ("workers = 1.5", "'workers' in"),
        ("port = 70000", "'port' in"),
        ('host = ["a", "b"]', "text or a number"),
        ('data-dir = "C:\\temp"', "single quotes"),
        ("redis = redis://:s3cret@127.0.0.1:1", "not valid TOML: Invalid value (at line 1"),
    ],
)
def test_a_mistake_is_named_with_its_file(config, text, complaint):
    with pytest.raises(click.UsageError) as caught:
        read("--config", config(text))
    message = caught.value.format_message()
    assert complaint in message and "redmq.toml" in message and "s3cret" not in message


def test_a_file_in_utf_16_is_refused(config):
    with pytest.raises(click.UsageError, match="not UTF-8"):
        read("--config", config("workers = 2", "utf-16"))
