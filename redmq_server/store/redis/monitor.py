"""Whether every primary and replica is fit to hold confirmed messages. One rule holds at start-up and later."""

import asyncio

from redmq_server.store.redis.deployment import Deployment
from redmq_server.store.redis.pipeline import refusal
from redmq_server.store.redis.primary import Primary
from redmq_server.store.redis.replication import Replication, is_rewriting
from redmq_server.store.redis.settings import QUESTIONS, Risk, Settings
from redmq_server.store.redis.url import Address

HIDDEN = Risk(
    "it blocks CONFIG GET, which hides its `appendfsync`, and has no WAITAOF to rely on",
    "let this user run CONFIG GET (`+config|get`)",
)
FIRST_REWRITE = Risk("its new append-only file is not complete yet", "wait for it")
NOT_WAITING = Risk("confirms do not wait for its replicas", "take `wait_for_replicas=false` out of the URL")
UNSUPERVISED = Risk("sentinels may replace it unseen", "name them in a redis+sentinel:// URL")


class Monitor:
    def __init__(self, deployment: Deployment, allow_volatile: bool) -> None:
        # What may go wrong and what to change, whether or not that is accepted.
        self.risk: str | None = None
        self._deployment = deployment
        self._allow_volatile = allow_volatile
        # A server that stops answering is taken to be as it was.
        self._settings: dict[Address, Settings] = {}
        self._first_runs: dict[Address, str | None] = {}
        self._without_log: set[Address] = set()
        self._have_waitaof: set[Address] = set()
        self._turn = asyncio.Lock()

    @property
    def unsafe(self) -> str | None:
        return None if self._allow_volatile else self.risk

    @property
    def max_argument_bytes(self) -> int | None:
        # Replicas count too, because a call may be repeated on one after a failover.
        return min(filter(None, (each.max_argument_bytes for each in self._settings.values())), default=None)

    @property
    def max_pubsub_bytes(self) -> int | None:
        return min(filter(None, (each.max_pubsub_bytes for each in self._settings.values())), default=None)

    def restarted(self, address: Address, info: dict[str, str]) -> bool:
        """Whether the server that gave `info` is another process than was first seen at its address."""
        return self._first_runs.get(address) != info.get("run_id")

    async def look(self) -> None:
        async with self._turn:
            deployment = self._deployment
            primaries = list(deployment.primaries.values())
            asked = deployment.addresses
            await self._read(asked)
            # The primaries may just have named new replicas.
            await self._read(deployment.addresses - asked)
            asked |= deployment.addresses
            for gone in self._settings.keys() - asked:
                del self._settings[gone], self._first_runs[gone]
            self._without_log &= asked
            self._have_waitaof &= asked
            risks: dict[Address, list[Risk]] = {}
            for primary in primaries:
                if primary.address in self._settings:
                    risks |= await self._judge(primary)
                elif problem := deployment.servers.problems.get(primary.address):
                    risks[primary.address] = [Risk(f"its settings cannot be read ({problem})", "let RedMQ reach it")]
            self.risk = self._describe({address: found for address, found in risks.items() if found})

    async def _read(self, addresses: set[Address]) -> None:
        for address, replies in (await self._deployment.servers.ask(addresses, *QUESTIONS)).items():
            settings = Settings.parse(replies)
            if any(map(refusal, replies)) or (settings.loading and not settings.shows_fsync):
                continue
            self._settings[address] = settings
            self._first_runs.setdefault(address, settings.info.get("run_id"))
            if settings.keeps_no_log:
                self._without_log.add(address)
            elif not is_rewriting(settings.info):
                self._without_log.discard(address)
            if primary := self._deployment.primaries.get(address):
                primary.replicas.attached = set(Replication.parse(replies[0]).acknowledged)
                primary.replicas.minimum = int(settings.config.get("min-replicas-to-write", 0))

    async def _judge(self, primary: Primary) -> dict[Address, list[Risk]]:
        """The risks of a primary and its replicas. Where their settings are hidden, it is told to use WAITAOF."""
        url, replicas, own = self._deployment.url, primary.replicas, self._settings[primary.address]
        problems = self._deployment.servers.problems
        # A replica that is gone has nothing to confirm.
        present = [each for each in replicas.addresses if each in replicas.attached or each not in problems]
        seen = {each: self._settings[each] for each in (primary.address, *present) if each in self._settings}
        risks = {address: settings.risks for address, settings in seen.items()}
        for address in self._without_log.intersection(seen):
            risks[address] = risks[address] or [FIRST_REWRITE]

        hidden = {address: HIDDEN for address, settings in seen.items() if not settings.shows_fsync}
        # One that is listed under an address that leads nowhere may have been seen under the supervisors' address.
        if len(seen) <= len(replicas.attached):
            for address in (replicas.attached - seen.keys()) & problems.keys():
                cause = f"its settings cannot be read ({problems[address]})"
                hidden[address] = Risk(cause, "let RedMQ log in to it there, or correct its `replica-announce-ip`")
        sound = all(settings.waitaof_is_sound for settings in seen.values())
        enforced = bool(hidden) and sound and await self._has_waitaof(primary.address)
        if not enforced:
            for address, risk in hidden.items():
                risks.setdefault(address, []).append(risk)
        primary.torn_log.risk_accepted = self._allow_volatile
        primary.needs_waitaof = enforced and not self._allow_volatile and not self._without_log.intersection(seen)

        if not url.wait_for_replicas and replicas.addresses:
            risks[primary.address].append(NOT_WAITING)
        if url.kind == "single" and own.has_sentinels and replicas.addresses:
            risks[primary.address].append(UNSUPERVISED)
        return risks

    async def _has_waitaof(self, address: Address) -> bool:
        for [reply] in (await self._deployment.servers.ask([address], ("WAITAOF", 0, 0, 1))).values():
            if isinstance(reply, list):
                self._have_waitaof.add(address)
            elif not refusal(reply):
                self._have_waitaof.discard(address)
        return address in self._have_waitaof

    def _describe(self, risks: dict[Address, list[Risk]]) -> str | None:
        if not risks:
            return None
        address, found = next(iter(risks.items()))
        kind = "Redis" if address in self._deployment.primaries else "The Redis replica"
        causes, cures = (", and ".join(parts) for parts in zip(*found, strict=True))
        others = f" Check {', '.join(map(str, list(risks)[1:]))} too." if len(risks) > 1 else ""
        return (
            f"{kind} at {address} may lose confirmed messages: {causes}. "
            f"Either {cures}; or accept the risk with --allow-volatile-redis.{others}"
        )
