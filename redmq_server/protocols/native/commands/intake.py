"""The command by which `redmq migrate` stores what it takes from RabbitMQ."""

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import Invalid, RedMQError
from redmq_client.protocol.names import check_name
from redmq_server.broker import Arrivals
from redmq_server.model.amqp.replies import AmqpError
from redmq_server.model.limits import Limits
from redmq_server.model.sending import Outcome
from redmq_server.protocols.amqp.incoming import SendFields, read_properties
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.dispatch import text
from redmq_server.protocols.native.resp import OK, Status
from redmq_server.tasks import new_future, resolve

MAX_NUMBER = 2**44


class intake:
    """INTAKE channel series first answered exchange key properties body [exchange key properties body ...]"""

    binary = True

    async def run(
        self, connection: ClientState, channel: bytes, series: bytes, first: bytes, answered: bytes, *rest: bytes
    ) -> Status:
        if not rest or len(rest) % 4:
            raise Invalid(f"the command is {self.__doc__}")
        fields = {properties: _read(properties, connection.broker.limits) for properties in set(rest[2::4])}
        sends = []
        for exchange, key, properties, body in zip(*(rest[at::4] for at in range(4)), strict=True):
            kind, headers, extras = fields[properties]
            sends.append(Send(_name(exchange, "exchange"), _name(key, "key"), body, kind, None, headers, extras))
        number = words.number(text(first), "first number", int, MAX_NUMBER)
        arrivals = Arrivals(
            text(channel), sends, series, number, words.number(text(answered), "answered number", int, number)
        )
        answer = new_future()
        connection.session.take_in(arrivals, lambda outcomes: resolve([answer], outcomes))
        outcomes: list[Outcome] = await answer
        for outcome in outcomes:
            if isinstance(outcome, RedMQError):
                raise outcome
        return OK


def _name(word: bytes, what: str) -> str:
    return check_name(word.decode(errors="surrogateescape"), what, may_be_empty=True)


def _read(properties: bytes, limits: Limits) -> SendFields:
    try:
        # The broker that it was published to has checked its `user_id`.
        return read_properties(properties, True, None, None, limits)
    except AmqpError as error:
        raise Invalid(str(error)) from None


COMMANDS = (intake,)
