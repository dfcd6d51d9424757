"""Takes a request past the guards and the login to whatever answers it, and turns errors into statuses."""

import logging
from collections.abc import Sequence

from redmq_client.protocol.errors import AccessDenied, LimitReached, NotFound, RedMQError, Unavailable
from redmq_server.auth.logins import GUEST
from redmq_server.auth.tags import may_list
from redmq_server.broker import Gateway
from redmq_server.model.records import UserRecord
from redmq_server.protocols.http import guard
from redmq_server.protocols.http.api import PREVIEWS, ROUTES
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.assets import Assets
from redmq_server.protocols.http.http import HttpError, Request, Response, text_response
from redmq_server.protocols.http.metrics import METRICS_PATHS, metrics
from redmq_server.protocols.http.ports import Port
from redmq_server.protocols.http.readiness import readyz
from redmq_server.protocols.http.survey import Survey

log = logging.getLogger(__name__)

# RabbitMQ's statuses and codes. Whatever else the broker refuses is a bad request.
STATUSES: list[tuple[type[RedMQError], int, str]] = [
    (NotFound, 404, "Object Not Found"),
    (AccessDenied, 401, "not_authorised"),
    (LimitReached, 503, "limit"),
    (Unavailable, 503, "unavailable"),
    (RedMQError, 400, "bad_request"),
]


class Site:
    def __init__(self, broker: Gateway, host_names: Sequence[str], ports: Sequence[Port]) -> None:
        self._broker = broker
        self._ports = ports
        self._host_names = {name.lower().removesuffix(".") for name in host_names}
        self._assets = Assets()
        self._survey = Survey(broker)

    async def respond(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except HttpError as error:
            return error.response
        except RedMQError as error:
            status, code = next((status, code) for kind, status, code in STATUSES if isinstance(error, kind))
            return HttpError(status, str(error), code).response
        except ConnectionError:
            raise
        except Exception:
            log.exception("Failed to answer %s %r", request.method[:20], "/".join(request.path)[:300])
            return HttpError(500, "the broker failed to answer; its log has the cause").response

    async def _answer(self, request: Request) -> Response:
        is_api = request.path[:1] == ("api",)
        if not is_api and request.method not in ("GET", "HEAD"):
            raise HttpError(405, "only GET and HEAD are allowed here", headers={"Allow": "GET, HEAD"})
        # Probes come with no login, so these name no address and no channel.
        if request.path == ("healthz",):
            return text_response("ok")
        if request.path == ("readyz",):
            return readyz(self._broker)
        if not is_api and request.path not in METRICS_PATHS:
            return await self._assets.serve(request)
        guard.check_origin(request)
        user = await self._log_in(request, guest_by_default=not is_api)
        if not may_list(user):
            # Ansible tells a right password from a wrong one by these very words.
            raise guard.login_refused(request, "Not management user")
        call = ApiRequest(self._broker, self._survey, self._ports, user, request)
        return await (ROUTES.answer(call, PREVIEWS) if is_api else metrics(call))

    async def _log_in(self, request: Request, guest_by_default: bool) -> UserRecord:
        """As on the native port, a scraper that gives no login is `guest`, who must be on this machine."""
        host, login = guard.login_host(request), guard.credentials(request)
        if guest_by_default and "authorization" not in request.headers:
            login = GUEST, GUEST
        if login is None:
            raise guard.login_refused(request, "log in with basic authentication")
        guard.check_host(request, login, self._host_names)
        try:
            return await self._broker.authenticate(*login, host)
        except AccessDenied as error:
            raise guard.login_refused(request, str(error)) from None
