"""One logged-in request, and its way to the broker."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import msgspec

from redmq_client.protocol.errors import Invalid, NotFound
from redmq_server.broker import Catalog, Check, Gateway, Session
from redmq_server.model.records import UserRecord
from redmq_server.protocols.http.http import HttpError, Request, Response
from redmq_server.protocols.http.ports import Port
from redmq_server.protocols.http.rates import Rates, Sampling
from redmq_server.protocols.http.survey import Survey
from redmq_server.protocols.rabbitmq.document import read_object
from redmq_server.protocols.rabbitmq.entries import convert, storable

T = TypeVar("T")

# For every body but a message or a definitions file.
MAX_BODY_BYTES = 2**20


class ApiRequest:
    """The login has just brought the broker's copy of the topology up to date."""

    def __init__(
        self, broker: Gateway, survey: Survey, ports: Sequence[Port], user: UserRecord, request: Request
    ) -> None:
        self.broker = broker
        self.survey = survey
        self.ports = ports
        self.user = user
        self.request = request
        self.query = dict(request.parameters)
        self.admin = broker.admin(user.name)
        self._rates: dict[bool, Rates] = {}

    def catalogs(self, vhost: str | None = None) -> list[Catalog]:
        """That of `vhost`, or of each that the user may see."""
        names = [each.name for each in self.admin.vhosts()] if vhost is None else [vhost]
        return [self.admin.catalog(name) for name in names]

    @asynccontextmanager
    async def session(self, vhost: str) -> AsyncIterator[Session]:
        # An administrator is told that the virtual host is missing, rather than refused.
        self.admin.catalog(vhost)
        session = await self.broker.open_session(self.user, vhost, None)
        try:
            yield session
        finally:
            await asyncio.shield(session.close(clean=True))

    def flag(self, name: str, default: bool = False) -> bool:
        return convert(self.query.get(name, default), bool)

    def wants(self, *starts: str) -> bool:
        """Whether the answer needs statistics whose names start so. `columns` and `disable_stats` spare the work."""
        if not (columns := self.query.get("columns")):
            return not self.flag("disable_stats")
        return any(name.startswith(starts) for name in (*columns.split(","), self.query.get("sort", "")))

    async def rates(self, *, counts: bool = False) -> Rates:
        """It takes `counts` to get those of exchanges and brokers."""
        if counts not in self._rates:
            sampling = convert(self.query, Sampling)
            self._rates[counts] = Rates(await self.broker.history.read(sampling.seconds, counts=counts), sampling)
        return self._rates[counts]

    @contextmanager
    def missing_is_invalid(self) -> Iterator[None]:
        """For the few requests that RabbitMQ answers with 400 when they name something that is not there."""
        try:
            yield
        except NotFound as error:
            raise Invalid(str(error)) from None

    async def fields(self, most: int = MAX_BODY_BYTES) -> dict[str, Any]:
        data = await self.request.read(most)
        return storable(read_object(data, "the body"), "value in the body") if data else {}

    async def body(self, kind: type[T], **from_path: str) -> T:
        return convert(await self.fields() | from_path, kind)

    def precondition(self, what: str) -> Check:
        """`If-None-Match: *` asks to create and never to replace. `If-Match` names the version to replace."""

        def check(old: object) -> None:
            if old is not None and self.request.headers.get("if-none-match") == "*":
                raise HttpError(412, f"{what} exists already")
            if (wanted := self.request.headers.get("if-match")) is None:
                return
            if old is None:
                raise HttpError(412, f"{what} has been deleted since it was read")
            if {"*", etag(old)}.isdisjoint(each.strip(' "') for each in wanted.split(",")):
                raise HttpError(412, f"{what} has been changed since it was read")

        return check


def etag(record: object) -> str:
    """Names one version of a record, for `If-Match`."""
    return hashlib.blake2b(msgspec.msgpack.encode(record, order="deterministic"), digest_size=8).hexdigest()


def stored(existed: bool) -> Response:
    return Response(204 if existed else 201)
