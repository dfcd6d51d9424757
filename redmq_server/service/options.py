"""The one table of server options, behind `redmq serve`, `twistd redmq` and `twist redmq`."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from redmq_server.model.limits import Limits
from redmq_server.service.config import read_config
from redmq_server.service.data_folder import find_data_dir
from redmq_server.service.first_user import find_administrator
from redmq_server.service.settings import Certificates, Definitions, Endpoint, FrontEnd, NodeSettings, Settings
from redmq_server.service.units import parse_duration, parse_size

Number = TypeVar("Number", int, float)

# Each front end's option, and its default port without and with TLS.
PORTS: dict[FrontEnd, tuple[str, int, int]] = {
    "native": ("port", 6672, 6671),
    "amqp": ("amqp-port", 5672, 5671),
    "http": ("http-port", 15672, 15671),
}

# An empty Redis uses about a megabyte.
LEAST_REDIS_BYTES = 4 * 2**20

LIMIT_HELP = {
    "max_body_bytes": "The largest message body.",
    "max_header_bytes": "The largest set of headers.",
    "max_header_depth": "How deeply headers may nest.",
    "max_connections": "Open connections, for each worker.",
    "max_amqp_channels": "AMQP channels on one connection.",
    "max_login_bytes": "What a connection may send before it has logged in.",
    "login_seconds": "How long a connection may take to log in.",
    "max_in_flight": "Messages that one reader may hold unsettled.",
    "max_readers": "Readers and listeners on one connection.",
    "max_hops": "Exchanges that one message may cross in a row.",
    "route_seconds": "How long a handler may take.",
    "wait_seconds": "How long a request waits while Redis is full or away.",
    "lease_seconds": "How long a broker may hang before others return the messages that it holds.",
}


def size(text: str) -> int:
    return _above_zero(parse_size(text), text)


def duration(text: str) -> float:
    return _above_zero(parse_duration(text), text)


def _above_zero(number: Number, text: str) -> Number:
    if not number:
        raise ValueError(f"{text!r} is not above zero")
    return number


def _use_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        options = {each.opts[0][2:]: each for each in COMMAND.params if isinstance(each, click.Option)}
        del options["config"]
        context.meta["config"] = path
        context.default_map = read_config(path, options)


def _option(name: str, text: str, **details: Any) -> click.Option:
    # Kubernetes sets REDMQ_PORT itself, to a URL, in every pod that can see a service named redmq.
    variable = "REDMQ_NATIVE_PORT" if name == "port" else f"REDMQ_{name.upper().replace('-', '_')}"
    return click.Option(
        [f"--{name}"], help=text, envvar=variable, show_envvar=True, **{"show_default": True, **details}
    )


def _limit(name: str, default: float) -> click.Option:
    kind = size if name.endswith("_bytes") else duration if isinstance(default, float) else click.IntRange(min=1)
    return _option(name.replace("_", "-"), LIMIT_HELP.get(name, ""), type=kind, default=default)


_PORT: dict[str, Any] = {"type": click.IntRange(0, 65535), "metavar": "PORT"}
_FILE: dict[str, Any] = {"type": click.Path(exists=True, dir_okay=False, path_type=Path)}

COMMAND = click.Command(
    "serve",
    help="Run the broker. A port of 0 turns that listener off.",
    context_settings={"help_option_names": ["-h", "--help"], "allow_extra_args": True},
    params=[
        _option("config", "A TOML file with these options' names.", is_eager=True, callback=_use_config, **_FILE),
        _option("host", "Where to listen: an address, a name, 0.0.0.0 or :: (all).", default="127.0.0.1"),
        _option("port", "The native protocol: 6672, or 6671 with TLS.", **_PORT),
        _option("amqp-port", "AMQP 0-9-1: 5672, or 5671 with TLS.", **_PORT),
        _option("http-port", "The console and HTTP API: 15672, or 15671 with TLS.", **_PORT),
        _option("http-host-name", "A further name at which guessable logins work. Repeatable.", multiple=True),
        _option("redis", "Your own Redis. With none, RedMQ runs a private one.", metavar="URL"),
        _option("allow-volatile-redis", "Accept a Redis that may lose confirmed messages.", is_flag=True),
        _option(
            "data-dir", "Where the private Redis keeps its data.", type=click.Path(file_okay=False, path_type=Path)
        ),
        _option("redis-max-memory", "The private Redis's cap: by default a quarter of the memory allowed.", type=size),
        _option("archive", "Where long backlogs go: a folder, or an s3://, gs:// or az:// URL.", metavar="URL"),
        _option("plugins", "A file or folder of plugins. Repeatable.", type=click.Path(), multiple=True),
        _option("watch", "Reload the plugins when one of their files changes.", is_flag=True),
        _option("workers", "Broker processes that share the ports.", type=click.IntRange(1, 256), default=1),
        _option("definitions", "A RabbitMQ definitions file to import before serving.", **_FILE),
        _option("admin-user", "A first administrator, whose password is $REDMQ_ADMIN_PASSWORD.", metavar="NAME"),
        _option("admin-password-file", "A file that holds that password instead.", **_FILE),
        _option("tls-cert", "A PEM certificate chain. With it, all three ports speak only TLS.", **_FILE),
        _option("tls-key", "Its PEM private key, unless that is in the same file.", **_FILE),
        _option("tls-client-ca", "Demand client certificates signed by these PEM authorities.", **_FILE),
        _option("plain-port", "With TLS, a further native port without it.", **_PORT),
        _option("plain-amqp-port", "With TLS, a further AMQP port without it.", **_PORT),
        _option("plain-http-port", "With TLS, a further HTTP port without it.", **_PORT),
        _option("log-format", "How to write logs.", type=click.Choice(["plain", "json"]), default="plain"),
        _option(
            "log-level",
            "The least that is logged.",
            type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
            default="info",
        ),
        *(_limit(field.name, getattr(Limits, field.name)) for field in dataclasses.fields(Limits)),
    ],
)


def read_options(argv: Sequence[str], program: str) -> Settings:
    """Raises `click.UsageError`, or `click.exceptions.Exit` once it has printed the help."""
    try:
        context = COMMAND.make_context(program, list(argv))
    except click.BadParameter as error:
        _blame_config(error)
        raise
    if context.args:
        # Not quoted: the likeliest stray argument is a Redis URL, password and all.
        raise click.UsageError(f"{program} takes only options, such as --redis URL.")
    given = context.params
    if given["redis"] == "":
        raise click.UsageError("--redis is empty: give a URL, or leave the option out for a private Redis.")
    if given["redis"] and given["redis_max_memory"]:
        raise click.UsageError("--redis-max-memory is for the private Redis. Set maxmemory on your own.")
    if (given["redis_max_memory"] or LEAST_REDIS_BYTES) < LEAST_REDIS_BYTES:
        raise click.UsageError(
            f"--redis-max-memory must be at least {LEAST_REDIS_BYTES >> 20}mb. Did you omit the unit?"
        )
    certificates = _certificates(given["tls_cert"], given["tls_key"], given["tls_client_ca"])
    host = given["host"].removeprefix("[").removesuffix("]")
    # Paths are made absolute now, because twistd changes folder before it starts the service.
    return Settings(
        host=host,
        endpoints=_endpoints(given, tls=certificates is not None),
        redis_url=given["redis"],
        allow_volatile_redis=given["allow_volatile_redis"],
        data_dir=find_data_dir(given["data_dir"]),
        redis_max_memory=given["redis_max_memory"],
        archive=_archive(given["archive"]),
        workers=given["workers"],
        log_format=given["log_format"],
        log_level=given["log_level"].upper(),
        node=NodeSettings(
            limits=Limits(**{field.name: given[field.name] for field in dataclasses.fields(Limits)}),
            plugins=tuple(str(Path(path).expanduser().absolute()) for path in given["plugins"] if path),
            watch=given["watch"],
            administrator=find_administrator(given["admin_user"], given["admin_password_file"]),
            default_vhost=os.environ.get("RABBITMQ_DEFAULT_VHOST") or None,
            definitions=given["definitions"] and Definitions(given["definitions"], given["definitions"].read_bytes()),
            certificates=certificates,
            host_names=(host, *given["http_host_name"]),
        ),
    )


def _blame_config(error: click.BadParameter) -> None:
    context, option = error.ctx, error.param
    if context and option and context.get_parameter_source(str(option.name)) is click.ParameterSource.DEFAULT_MAP:
        error.param_hint = f"{option.opts[0][2:]!r} in {context.meta['config']}"


def _archive(place: str | None) -> str | None:
    if place == "":
        raise click.UsageError("--archive is empty: give a folder or a URL, or leave the option out.")
    return place if place is None or "://" in place else str(Path(place).expanduser().absolute())


def _endpoints(given: dict[str, Any], *, tls: bool) -> tuple[Endpoint, ...]:
    wanted = []
    for front_end, (name, plain_default, tls_default) in PORTS.items():
        key = name.replace("-", "_")
        port, plain_port = given[key], given[f"plain_{key}"]
        if plain_port and not tls:
            raise click.UsageError(f"--plain-{name} needs --tls-cert. Without TLS, use --{name}.")
        if port is None:
            port = tls_default if tls else plain_default
        wanted += [
            Endpoint(front_end, port, tls, f"--{name}"),
            Endpoint(front_end, plain_port, False, f"--plain-{name}"),
        ]
    endpoints: dict[int, Endpoint] = {}
    for endpoint in wanted:
        if endpoint.port and (first := endpoints.setdefault(endpoint.port, endpoint)) is not endpoint:
            raise click.UsageError(f"{first.option} and {endpoint.option} are both {endpoint.port}.")
    if not endpoints:
        raise click.UsageError("Every port is 0, so nothing could connect.")
    return tuple(endpoints.values())


def _certificates(chain: Path | None, key: Path | None, authorities: Path | None) -> Certificates | None:
    if chain is None:
        if key or authorities:
            raise click.UsageError(f"{'--tls-key' if key else '--tls-client-ca'} needs --tls-cert.")
        return None
    return Certificates(
        chain.read_bytes(), (key or chain).read_bytes(), authorities.read_bytes() if authorities else None
    )
