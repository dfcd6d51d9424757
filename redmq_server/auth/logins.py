"""Authentication, the same for every front end."""

import asyncio
import hmac
import ipaddress
import logging
import secrets
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

from redmq_client.protocol.errors import AccessDenied, Invalid, LimitReached
from redmq_server.auth import passwords
from redmq_server.clock import Clock
from redmq_server.model.records import UserRecord
from redmq_server.model.stats import Counters

log = logging.getLogger(__name__)

GUEST = "guest"
MAX_PASSWORD_BYTES = 1024
FAILURE_SECONDS = 1.0
REMEMBERED_LOGINS = 10_000


class Logins:
    def __init__(
        self,
        find_user: Callable[[str], Awaitable[UserRecord | None]],
        refuses_guest: Callable[[], bool],
        max_waiting: int,
        counters: Counters,
        clock: Clock,
    ) -> None:
        self._find_user = find_user
        self._refuses_guest = refuses_guest
        self._max_waiting = max_waiting
        self._counters = counters
        self._clock = clock
        # One hash at a time bounds Argon2's memory, and its share of the processor.
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="redmq-passwords")
        # Logins that were right, by a keyed digest, so that a storm of reconnects costs one check for each user.
        self._secret = secrets.token_bytes(32)
        self._right: dict[bytes, None] = {}
        # Each host, and within it each user, has one check under way, so that guessing slows only the guesser.
        self._turns: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()
        self._waiting = 0

    async def authenticate(self, name: str, password: str, host: str) -> UserRecord:
        """The user, if `password` is theirs and they may log in from the address `host`."""
        if self._waiting >= self._max_waiting:
            raise LimitReached("too many logins are under way")
        self._waiting += 1
        try:
            return await self._authenticate(name, password, host)
        finally:
            self._waiting -= 1

    async def hash_password(self, password: str) -> str:
        if not 0 < len(password.encode()) <= MAX_PASSWORD_BYTES:
            raise Invalid(f"a password must have from 1 to {MAX_PASSWORD_BYTES} bytes")
        return await asyncio.get_running_loop().run_in_executor(self._pool, passwords.hash_password, password)

    async def has_password(self, user: UserRecord | None, password: str) -> bool:
        return await asyncio.get_running_loop().run_in_executor(self._pool, passwords.is_right, user, password)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def _authenticate(self, name: str, password: str, host: str) -> UserRecord:
        user = await self._find_user(name)
        if name == password == GUEST and self._refuses_guest():
            why = "guest/guest is off, because the server was given an administrator; log in as that or another user"
        elif name == GUEST and not is_loopback(host):
            why = "guest may log in only from this machine; give a user name and password"
        elif await self._is_right(user, name, password, host) and user:
            return user
        else:
            why = "wrong user name or password"
        self._counters.failed_logins += 1
        log.warning("Refused a login as %r from %s: %s", name[:255], host, why)
        await self._clock.sleep(FAILURE_SECONDS)
        raise AccessDenied(f"login refused: {why}")

    async def _is_right(self, user: UserRecord | None, name: str, password: str, host: str) -> bool:
        if len(password.encode()) > MAX_PASSWORD_BYTES:
            return False
        proof = hmac.digest(self._secret, repr((name, user and user.password_hash, password)).encode(), "sha256")
        # Even a remembered password waits behind this host's guesses at the user, or guessing would be free.
        async with self._turn(host, name):
            if proof in self._right:
                return True
            async with self._turn(host):
                right = await self.has_password(user, password)
        if right:
            if len(self._right) >= REMEMBERED_LOGINS:
                del self._right[next(iter(self._right))]
            self._right[proof] = None
        return right

    def _turn(self, *key: str) -> asyncio.Lock:
        return self._turns.setdefault(key, asyncio.Lock())


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
