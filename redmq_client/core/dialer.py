"""Which broker to try next, when, and what to say if none answers."""

import random
import ssl

from redmq_client.protocol.errors import RedMQError, Unavailable
from redmq_client.url import Host, Location

CONNECT_SECONDS = 4.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


class Dialer:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._index = 0
        self._failures = 0
        self._causes: dict[Host, BaseException] = {}

    @property
    def host(self) -> Host:
        return self._location.hosts[self._index]

    @property
    def tried_all(self) -> bool:
        return self._failures >= len(self._location.hosts)

    def pause(self) -> float:
        """Seconds to wait before dialling. Only a whole round of failures earns a pause."""
        rounds, within = divmod(self._failures, len(self._location.hosts))
        if within or not rounds:
            return 0
        return min(_FIRST_PAUSE_SECONDS * 2.0 ** min(rounds - 1, 10), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)

    def failed(self, cause: BaseException) -> None:
        self._causes[self.host] = cause.with_traceback(None)
        self._failures += 1
        self._index = (self._index + 1) % len(self._location.hosts)

    def steady(self) -> None:
        """The connection has lasted. One that fails as soon as it is made keeps backing off."""
        self._failures = 0
        self._causes.clear()

    def causes(self) -> str:
        return "; ".join(f"{host}: {describe(cause)}" for host, cause in self._causes.items())

    def first_failure(self) -> RedMQError:
        """Why a client that has never been connected cannot be."""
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


def describe(cause: BaseException) -> str:
    if isinstance(cause, ConnectionRefusedError):
        return "connection refused"
    return str(cause) or type(cause).__name__
