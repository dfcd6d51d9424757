"""How far the connection has come, which tells every part whether to write, to wait or to fail."""

import enum
from collections.abc import Callable

from redmq_client.core.clock import FOREVER, Clock
from redmq_client.core.operation import Op, Wait
from redmq_client.protocol.errors import RedMQError, Unavailable


class State(enum.Enum):
    DOWN = enum.auto()
    # Logging in.
    GREETING = enum.auto()
    # Setting up private channels and listeners again.
    RESTORING = enum.auto()
    READY = enum.auto()


class Status:
    """`causes` words why each host could not be reached."""

    def __init__(self, timeout: float, causes: Callable[[], str], clock: Clock) -> None:
        self.timeout = timeout
        self.state = State.DOWN
        self.was_ready = False
        self.down_since = clock()
        # Once set, the client is finished.
        self.error: RedMQError | None = None
        # Why the login is being refused. Calls do not wait for the next try, which may be seconds away.
        self.refusal: RedMQError | None = None
        self._causes = causes
        self._clock = clock

    @property
    def ready(self) -> bool:
        return self.state is State.READY

    @property
    def failure(self) -> RedMQError | None:
        """What new work fails with at once."""
        return self.error or self.refusal

    def check(self) -> None:
        if failure := self.failure:
            raise copy_of(failure)

    def wait_until_ready(
        self, deadline: float = FOREVER, stopped: Callable[[], object] = bool, patient: bool = False
    ) -> Op[bool]:
        """False means that `deadline` or `stopped` came first. A `patient` caller waits out a refused login too."""
        limit = min(deadline, self._clock() + self.timeout)
        yield Wait(lambda: self.ready or (self.error if patient else self.failure) or stopped(), limit)
        if self.error or not stopped():
            self.check()
            if not self.ready and (limit < deadline or self._clock() > self.down_since + self.timeout):
                raise self.unavailable()
        return self.ready

    def unavailable(self) -> Unavailable:
        return Unavailable(f"no broker has answered within {self.timeout:g} s ({self._causes()})")


def copy_of(error: RedMQError) -> RedMQError:
    """Each caller gets an error of its own, since raising one adds to its traceback."""
    copy = type(error)(str(error))
    copy.__cause__ = error.__cause__
    return copy
