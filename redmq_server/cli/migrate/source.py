"""Where the RabbitMQ is, and its management API."""

import base64
import http.client
import ssl
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import msgspec

T = TypeVar("T")

PORTS = {"amqp": 5672, "amqps": 5671}
TLS_FILES = ("ca", "cert", "key")
# A large broker is slow to write out its definitions.
HTTP_SECONDS = 100


class SourceError(Exception):
    """RabbitMQ refused something, or could not be reached."""


class Listed(msgspec.Struct, frozen=True):
    """A queue in the API's listing. `messages` is some seconds old, and a new queue has none yet."""

    vhost: str
    name: str
    type: str = "classic"
    exclusive: bool = False
    auto_delete: bool = False
    messages: int | None = None
    message_bytes: int | None = None


@dataclass(frozen=True)
class Source:
    host: str
    port: int
    tls: bool
    user: str
    password: str = field(repr=False)
    # The only one to move, if the URL names one.
    vhost: str | None
    files: dict[str, str]


def read_source(url: str) -> Source:
    parts = _split(url, "amqp")
    files = dict(parse_qsl(parts.query, keep_blank_values=True))
    if files.keys() - TLS_FILES:
        raise ValueError(f"the URL's query may hold only {', '.join(TLS_FILES)}")
    return Source(
        parts.hostname or "",
        parts.port or PORTS[parts.scheme],
        parts.scheme == "amqps",
        unquote(parts.username or "guest"),
        "guest" if parts.password is None else unquote(parts.password),
        unquote(parts.path[1:]) or None,
        files,
    )


def read_management_url(url: str) -> SplitResult:
    return _split(url, "http")


def _split(url: str, scheme: str) -> SplitResult:
    """No error quotes the URL, since a mistyped one may have its password anywhere."""
    try:
        parts = urlsplit(url.strip())
        sound = parts.hostname and parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
    except ValueError:
        sound = False
    if not sound or parts.scheme not in (scheme, f"{scheme}s"):
        raise ValueError(f"it must be {scheme}[s]://host:port, with any '/', '?' or '#' in a password percent-encoded")
    return parts


class Management:
    """It logs in as the source's user, unless its own URL has one."""

    def __init__(self, url: SplitResult, source: Source) -> None:
        path = url.path.rstrip("/").removesuffix("/api")
        self._base = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}/api"
        self._user = unquote(url.username) if url.username else source.user
        password = unquote(url.password or "") if url.username else source.password
        self._login = base64.b64encode(f"{self._user}:{password}".encode()).decode()
        try:
            self._tls = ssl.create_default_context(cafile=source.files.get("ca"))
            if "cert" in source.files:
                self._tls.load_cert_chain(source.files["cert"], source.files.get("key"))
        except OSError as error:
            raise SourceError(f"cannot load the TLS files {list(source.files.values())}: {error}") from None

    def cluster_name(self) -> str:
        return self._get("cluster-name", dict[str, str]).get("name", "")

    def definitions(self) -> dict[str, Any]:
        return self._get("definitions", dict[str, Any])

    def queues(self) -> list[Listed]:
        return self._get(f"queues?columns={','.join(Listed.__struct_fields__)}", list[Listed])

    def _get(self, path: str, shape: type[T]) -> T:
        request = urllib.request.Request(f"{self._base}/{path}")
        request.add_unredirected_header("Authorization", f"Basic {self._login}")
        try:
            with urllib.request.urlopen(request, timeout=HTTP_SECONDS, context=self._tls) as response:
                return msgspec.json.decode(response.read(), type=shape)
        except urllib.error.HTTPError as error:
            login = f": it needs an administrator, and the right password for {self._user!r}" * (error.code == 401)
            raise SourceError(f"{request.full_url} answered {error.code}{login}") from None
        except (msgspec.DecodeError, http.client.HTTPException):
            raise SourceError(f"{self._base} is not RabbitMQ's management API") from None
        except OSError as error:
            raise SourceError(f"cannot reach {self._base}: {getattr(error, 'reason', error)}") from None
