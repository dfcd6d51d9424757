"""What keeps other web sites from driving the broker through an operator's browser."""

import base64
import ipaddress
import re
from collections.abc import Collection

from redmq_server.protocols.http.http import HttpError, Request

CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
SAFETY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": CONTENT_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

GUESSABLE = ("guest", "admin", "password")

_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d*)?")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


def host_name(request: Request) -> str:
    match = _HOST.fullmatch(request.headers.get("host", "localhost"))
    return (match["ipv6"] or match["name"]).lower().removesuffix(".") if match else ""


def check_host(request: Request, login: tuple[str, str], names: Collection[str]) -> None:
    """A site can point its own name at this address, and the browser then counts us as that site.

    The browser has no login to add for that name, so the site gains only one that it can guess.
    """
    host, (user, password) = host_name(request), login
    if password.lower() not in (user.lower(), *GUESSABLE) or host == "localhost" or host in names:
        return
    try:
        ipaddress.ip_address(host)
    except ValueError:
        cure = "log in with a better one, or start the broker with --http-host-name"
        raise HttpError(403, f"a password that is easy to guess is refused at {host!r:.80}; {cure}") from None


def check_origin(request: Request) -> None:
    """A browser adds a remembered login to the requests of any site, but it also says which site is asking."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        own = headers["sec-fetch-site"] in ("same-origin", "none")
    else:
        own = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not own:
        raise HttpError(403, "requests from other sites are refused")


def credentials(request: Request) -> tuple[str, str] | None:
    """The name and password of basic authentication."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        name, colon, password = base64.b64decode(encoded.strip(), validate=True).decode().partition(":")
    except ValueError:
        return None
    return (name, password) if colon and scheme.lower() == "basic" else None


def login_host(request: Request) -> str:
    """Where a login comes from. A proxy on this machine must not make the world look like loopback."""
    if any(name in request.headers for name in _PROXY_HEADERS):
        return f"proxy {request.peer_host}"
    return request.peer_host


def login_refused(request: Request, reason: str) -> HttpError:
    # The console has its own form, and "Basic" would make the browser put another over it.
    scheme = "Console" if request.headers.get("x-requested-with") == "console" else "Basic"
    # Some monitors, such as Nagios's checks, give their login only to RabbitMQ's realm.
    challenge = f'{scheme} realm="RabbitMQ Management", charset="UTF-8"'
    return HttpError(401, reason, "not_authorized", {"WWW-Authenticate": challenge})
