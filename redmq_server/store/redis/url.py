"""Redis URLs. No error quotes one, since any part of a malformed URL may be a piece of its password."""

import ssl
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from redmq_server.model.errors import StartupError

SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster")
OPTIONS = (
    "db",
    "username",
    "password",
    "sentinel_username",
    "sentinel_password",
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_cert_reqs",
    "ssl_check_hostname",
    "wait_for_replicas",
)
SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
ENCODING_HINT = "percent-encode any of / ? # @ [ ] in a password"


class Address(NamedTuple):
    """A host and port, or with port 0 the path of a unix socket."""

    host: str
    port: int = 0

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Login:
    username: str | None
    password: str | None = field(repr=False)
    # Whether to go on if it is refused: sentinels often want no login where their servers do.
    optional: bool = False


@dataclass(frozen=True)
class Tls:
    ca_certs: str | None
    certfile: str | None
    keyfile: str | None
    verify: bool
    check_hostname: bool

    @cached_property
    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_certs)
        context.check_hostname = self.check_hostname
        context.verify_mode = ssl.CERT_REQUIRED if self.verify else ssl.CERT_NONE
        if self.certfile:
            context.load_cert_chain(self.certfile, self.keyfile)
        return context


@dataclass(frozen=True)
class RedisUrl:
    scheme: str
    addresses: tuple[Address, ...]
    # The name under which sentinels know the primary.
    group: str
    database: int
    login: Login
    sentinel_login: Login
    tls: Tls | None
    wait_for_replicas: bool

    @property
    def kind(self) -> str:
        return self.scheme.partition("+")[2] or "single"

    def __str__(self) -> str:
        text = f"{self.scheme}://{','.join(map(str, self.addresses))}"
        if self.group:
            text += f"/{self.group}"
        if self.database:
            text += f"?db={self.database}" if self.scheme == "unix" else f"/{self.database}"
        return text


def parse_url(text: str) -> RedisUrl:
    scheme, _, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if scheme not in SCHEMES:
        raise _malformed(f"it must begin with one of {', '.join(f'{each}://' for each in SCHEMES)}")
    kind = scheme.partition("+")[2]
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    credentials, _, hosts = authority.rpartition("@")
    if scheme != "unix" and "@" in path + query:
        raise _malformed(ENCODING_HINT)
    options = _options(query)

    group = ""
    addresses: tuple[Address, ...]
    if scheme == "unix":
        if hosts or not path:
            raise _malformed("write the socket's whole path, as in unix:///run/redis.sock")
        addresses, path = (Address(unquote(slash + path)),), ""
    else:
        addresses = tuple(_address(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(","))
    if kind == "sentinel":
        group, _, path = path.partition("/")
        if not group:
            raise _malformed("name the primary, as in redis+sentinel://host1,host2,host3/mymaster")
    if not kind and len(addresses) > 1:
        raise _malformed("several hosts need redis+sentinel:// or redis+cluster://")

    database = options.get("db") or path.rstrip("/") or "0"
    if not (database.isascii() and database.isdigit()):
        raise _malformed("the database must be a number")
    if kind == "cluster" and int(database):
        raise _malformed("a Cluster has only database 0")

    username, _, password = credentials.partition(":")
    login = Login(unquote(username) or options.get("username"), unquote(password) or options.get("password"))
    sentinel_login = Login(login.username, login.password, optional=bool(login.password))
    if "sentinel_password" in options:
        sentinel_login = Login(options.get("sentinel_username"), options["sentinel_password"])
    tls = _tls(scheme, options)
    wait = _switch(options, "wait_for_replicas")
    return RedisUrl(scheme, addresses, unquote(group), int(database), login, sentinel_login, tls, wait)


def _malformed(reason: str) -> StartupError:
    return StartupError(f"The Redis URL is malformed: {reason}.")


def _options(query: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    options = {name: unquote(value) for name, _, value in pairs}
    if not options.keys() <= set(OPTIONS):
        raise _malformed(f"it has an option that is not one of {', '.join(OPTIONS)}")
    return options


def _switch(options: dict[str, str], name: str) -> bool:
    try:
        return SWITCHES[options.get(name, "true").lower()]
    except KeyError:
        raise _malformed(f"{name} must be true or false") from None


def _address(text: str, default_port: int) -> Address:
    try:
        parts = urlsplit(f"//{text}")
        address = Address(parts.hostname or "localhost", default_port if parts.port is None else parts.port)
        address.host.encode("idna")
    except ValueError:
        raise _malformed(f"a host or port is not valid ({ENCODING_HINT})") from None
    if not address.port:
        raise _malformed("a port cannot be 0")
    return address


def _tls(scheme: str, options: dict[str, str]) -> Tls | None:
    if not scheme.startswith("rediss"):
        if any(name.startswith("ssl_") for name in options):
            raise _malformed("the ssl_ options need a scheme that begins with rediss")
        return None
    requirement = options.get("ssl_cert_reqs", "required").lower()
    if requirement not in ("required", "none"):
        raise _malformed("ssl_cert_reqs must be required or none")
    verify = requirement == "required"
    files = options.get("ssl_ca_certs"), options.get("ssl_certfile"), options.get("ssl_keyfile")
    tls = Tls(*files, verify, verify and _switch(options, "ssl_check_hostname"))
    try:
        _ = tls.context
    except OSError as error:
        named = ", ".join(filter(None, files))
        raise StartupError(f"Cannot load the TLS files for Redis ({named}): {error.strerror}.") from None
    return tls
