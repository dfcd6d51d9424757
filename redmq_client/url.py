"""Where the broker is, and how to log in: `redmq[s]://user:password@host:port,host:port/vhost?ca=&cert=&key=`."""

import os
import ssl
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name

DEFAULT_URL = "redmq://localhost:6672"
_DEFAULT_PORTS = {"redmq": 6672, "redmqs": 6671}
_TLS_FILES = ("ca", "cert", "key")

Path = str | os.PathLike[str]


class Host(NamedTuple):
    name: str
    port: int

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


@dataclass(frozen=True)
class Location:
    hosts: tuple[Host, ...]
    vhost: str
    user: str | None
    password: str = field(repr=False)
    tls: ssl.SSLContext | None
    # What listings call the connection.
    name: str | None = None
    # Whether to enter the virtual host, or only to log in.
    enter: bool = True

    def __str__(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        vhost = "" if self.vhost == "/" else f"/{quote(self.vhost, safe='')}"
        return f"{'redmqs' if self.tls else 'redmq'}://{user}{','.join(map(str, self.hosts))}{vhost}"


def locate(
    url: str | None,
    tls: ssl.SSLContext | None = None,
    name: str | None = None,
    vhost: str | bool = True,
    **files: Path | None,
) -> Location:
    """Read a URL. No error quotes it, since a mistyped URL may have its password anywhere."""
    scheme, _, rest = (url or os.environ.get("REDMQ_URL") or DEFAULT_URL).strip().partition("://")
    if scheme not in _DEFAULT_PORTS:
        raise Invalid("the broker's URL must start with redmq:// or redmqs://")
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    login, _, hosts = authority.rpartition("@")
    user, _, password = login.partition(":")
    if "@" in path or (password and not user):
        raise Invalid("the broker's URL needs user:password before its '@', with any '/', '?' or '@' percent-encoded")
    places = tuple(_host(host, _DEFAULT_PORTS[scheme]) for host in hosts.split(","))
    given: dict[str, Path] = dict(parse_qsl(query, keep_blank_values=True))
    if given.keys() - {*_TLS_FILES, "name"}:
        raise Invalid(f"the query of the broker's URL may hold only {', '.join(_TLS_FILES)} and name")
    in_query = str(given.pop("name", "")) or None
    name = in_query if name is None else name
    if name is not None:
        check_name(name, "connection's name")
    chosen = (unquote(path) or "/") if isinstance(vhost, bool) else check_name(vhost, "virtual host")
    given |= {kind: path for kind, path in files.items() if path is not None}
    if scheme == "redmq" and (tls or given):
        raise Invalid("TLS settings need a redmqs:// URL")
    if tls and given:
        raise Invalid("give either a TLS context or certificate files, not both")
    if scheme == "redmqs" and not tls:
        tls = _context(given)
    return Location(places, chosen, unquote(user) or None, unquote(password), tls, name, vhost is not False)


def _host(text: str, default_port: int) -> Host:
    try:
        parts = urlsplit(f"//{text.strip()}")
        if (
            parts.hostname
            and parts.hostname.isprintable()
            and parts.hostname.encode("idna")
            and parts.port != 0
            and not parts.fragment
        ):
            return Host(parts.hostname, parts.port or default_port)
    except ValueError:
        pass
    raise Invalid("the broker's URL has a bad host or port; percent-encode any '/' or '?' in a password")


def _context(files: dict[str, Path]) -> ssl.SSLContext:
    if "key" in files and "cert" not in files:
        raise Invalid("a TLS key needs its certificate, `cert`")
    try:
        context = ssl.create_default_context(cafile=files.get("ca"))
        if "cert" in files:
            context.load_cert_chain(files["cert"], files.get("key"))
    except OSError as error:
        raise Invalid(f"cannot load the TLS files {[os.fspath(path) for path in files.values()]}: {error}") from None
    return context
