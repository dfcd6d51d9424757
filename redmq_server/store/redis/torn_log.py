"""Keeping half of a script out of a primary's history.

When a power cut leaves the append-only file ending inside a script's MULTI, a Redis with `aof-load-truncated yes` cuts
off only the last command. Its memory is then right, but the MULTI stays open in the file, and once a later EXEC
follows it, the next start applies that half script. So nothing is written to a run of Redis until its file has been
rewritten from its memory. Redis itself records that, so brokers need not agree on anything.
"""

import logging
import math

from redmq_server.clock import Clock
from redmq_server.store.redis.connection import Connection, LinkError, ReplyError, parse_info, parse_pairs
from redmq_server.store.redis.replication import is_rewriting

log = logging.getLogger(__name__)

POLL_SECONDS = 0.02
# Each rewrite forks Redis, so one that fails is not asked for again at once.
RETRY_SECONDS = 5.0

FORBIDDEN = (
    "after a power cut it may apply half of a write. Either let this user run BGREWRITEAOF (`+bgrewriteaof`), "
    "or start Redis with `aof-load-truncated no` and let this user see that (`+config|get`); "
    "or accept the risk with --allow-volatile-redis"
)


class TornLogGuard:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # Whether to go on where the rewrite is forbidden.
        self.risk_accepted = False
        self._sound_run: str | None = None
        self._asked: tuple[str | None, float] = (None, -math.inf)

    async def wait(self, connection: Connection, seconds: float) -> bool:
        """Whether, within `seconds`, it has become safe to write on `connection`, which nothing else may be using.

        A restart closes the connection, so the answer holds for as long as it is open. Raises `LinkError` if the
        file cannot be rewritten.
        """
        deadline = self._clock.monotonic() + seconds
        while not await self._is_sound(connection):
            if self._clock.monotonic() >= deadline:
                return False
            await self._clock.sleep(POLL_SECONDS)
        return True

    async def _is_sound(self, connection: Connection) -> bool:
        server, persistence, config = await connection.send(
            [("INFO", "server"), ("INFO", "persistence"), ("CONFIG", "GET", "aof-load-truncated")]
        )
        info = parse_info(server) | parse_info(persistence)
        if parse_pairs(config).get("aof-load-truncated") == "no":
            return True
        # While it loads, or is busy with a script, Redis does not say whether it keeps a file.
        if info.get("loading") == "1" or str(persistence).startswith("BUSY"):
            return False
        if info.get("aof_enabled") != "1" or (run := info.get("run_id", "")) == self._sound_run != "":
            return True
        # Also asked of a sound file, so that a missing right shows at start-up and not after the power cut.
        if not await _may_rewrite(connection):
            if self.risk_accepted:
                return True
            raise LinkError(f"{connection.address}: {FORBIDDEN}")
        if info.get("aof_current_size") == "0" or _was_rewritten(info):
            self._sound_run = run
            return True
        if not is_rewriting(info):
            await self._rewrite(connection, run, failed=info.get("aof_last_bgrewrite_status") == "err")
        return False

    async def _rewrite(self, connection: Connection, run: str, failed: bool) -> None:
        now, (asked_run, asked_at) = self._clock.monotonic(), self._asked
        if run != asked_run or now - asked_at > RETRY_SECONDS:
            self._asked = run, now
            log.info("Redis at %s has started anew, so writes wait while it rewrites its file", connection.address)
            # Another broker may have been quicker. The next look shows how it went, whoever began it.
            await connection.send([("BGREWRITEAOF",)])
        elif failed:
            raise LinkError(f"{connection.address}: it fails to rewrite its append-only file, and its log says why")


async def _may_rewrite(connection: Connection) -> bool:
    """Redis checks a command's name and the user's rights as it queues it."""
    if await connection.send([("MULTI",)]) != [b"OK"]:
        return True
    queued, _ = await connection.send([("BGREWRITEAOF",), ("DISCARD",)])
    return not (isinstance(queued, ReplyError) and str(queued).startswith(("NOPERM", "ERR unknown")))


def _was_rewritten(info: dict[str, str]) -> bool:
    """Whether any rewrite has succeeded in this run. Redis 6.2 tells only of the last."""
    if info.get("aof_last_bgrewrite_status") == "ok":
        return info.get("aof_last_rewrite_time_sec", "-1") != "-1"
    ended = int(info.get("aof_rewrites", 0)) - int(info.get("aof_rewrite_in_progress", 0))
    return ended > int(info.get("aof_rewrites_consecutive_failures", ended))
