"""Which broker to try next, when, and what to say if none answers."""

import random
import ssl

from redmq_client.protocol.errors import RedMQError, Unavailable
from redmq_client.url import Host, Location

CONNECT_SECONDS = 4.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
# A login costs the broker a password hash and a line in its log, so a refused one is tried again more slowly.
_FIRST_REFUSAL_PAUSE_SECONDS = 1.0
_LONGEST_REFUSAL_PAUSE_SECONDS = 10.0


class Dialer:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._index = 0
        self._failures = 0
        self._causes: dict[Host, BaseException] = {}
        self._refusals: dict[Host, RedMQError] = {}
        self._refused_logins = 0
        # Why a client that has never been connected has stopped trying.
        self.failure: RedMQError | None = None

    @property
    def host(self) -> Host:
        return self._location.hosts[self._index]

    @property
    def tried_all(self) -> bool:
        return self._failures >= len(self._location.hosts)

    @property
    def refusal(self) -> RedMQError | None:
        """Why a host refused the login, if that is how the last try at it ended."""
        return next(iter(self._refusals.values()), None)

    def pause(self) -> float:
        """Seconds to wait before dialling. Only a whole round of failures earns a pause."""
        rounds, within = divmod(self._failures, len(self._location.hosts))
        if within or not rounds:
            return 0
        if self._refusals:
            return _backoff(_FIRST_REFUSAL_PAUSE_SECONDS, _LONGEST_REFUSAL_PAUSE_SECONDS, self._refused_logins)
        return _backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, rounds)

    def refused(self, cause: RedMQError) -> None:
        host = self.host
        self.failed(cause)
        self._refusals[host] = cause
        self._refused_logins += 1

    def admitted(self) -> None:
        self._refusals.clear()
        self._refused_logins = 0

    def failed(self, cause: BaseException) -> None:
        self._refusals.pop(self.host, None)
        self._causes[self.host] = cause.with_traceback(None)
        self._failures += 1
        self._index = (self._index + 1) % len(self._location.hosts)

    def steady(self) -> None:
        """The connection has lasted. One that fails as soon as it is made keeps backing off."""
        self._failures = 0
        self._causes.clear()

    def causes(self) -> str:
        return "; ".join(f"{host}: {describe(cause)}" for host, cause in self._causes.items())

    def give_up(self) -> None:
        self.failure = self.refusal or self._explain()

    def _explain(self) -> RedMQError:
        causes = self._causes.values()
        for cause in causes:
            if isinstance(cause, RedMQError):
                return cause
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            advice = "Give the certificate's authority as `ca`, and use a host name that the certificate holds."
        elif all(isinstance(cause, ConnectionRefusedError) for cause in causes):
            advice = "Start one with `redmq serve`, or set REDMQ_URL to where yours is."
        elif self._location.tls:
            advice = "Check the host and port, that the broker serves TLS, and whether it wants a client certificate."
        else:
            advice = "Check the host and port; if the broker serves TLS, use redmqs://."
        error = Unavailable(f"cannot connect to a RedMQ broker ({self.causes()}). {advice}")
        error.__cause__ = next(iter(causes), None)
        return error


def _backoff(first: float, longest: float, failures: int) -> float:
    return min(first * 2.0 ** min(failures - 1, 10), longest) * random.uniform(0.5, 1)


def describe(cause: BaseException) -> str:
    if isinstance(cause, ConnectionRefusedError):
        return "connection refused"
    return str(cause) or type(cause).__name__
