"""The entries for virtual hosts, users, their permissions and their limits."""

import base64
import hashlib
from typing import Any, Literal

from msgspec import Struct

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.auth.logins import GUEST
from redmq_server.auth.tags import ADMINISTRATOR, clean_tags
from redmq_server.model.records import (
    GrantRecord,
    LimitRecord,
    TopicGrantRecord,
    UserRecord,
    VhostRecord,
)
from redmq_server.protocols.rabbitmq.entries import Entry, Lacking, Table, convert, storable
from redmq_server.topology.validation import limit_record

Hashing = Literal["argon2", "sha256", "sha512", "md5"]

ALGORITHMS: dict[Hashing, str] = {
    "argon2": "argon2",
    "sha256": "rabbit_password_hashing_sha256",
    "sha512": "rabbit_password_hashing_sha512",
    "md5": "rabbit_password_hashing_md5",
}
# Four bytes of salt, then the digest.
HASH_BYTES: dict[Hashing, int] = {"sha256": 4 + 32, "sha512": 4 + 64, "md5": 4 + 16}


class VhostSettings(Entry, kw_only=True):
    description: str | None = None
    tags: str | list[str] | None = None
    default_queue_type: str | None = None


class VhostEntry(VhostSettings, kw_only=True):
    """Versions of RabbitMQ differ in whether they write the settings in the entry, in its `metadata`, or in both."""

    harmless = ("tracing", "limits")

    name: str
    metadata: Table = None
    # How the management interface of 3.11 to 3.13 spells it.
    defaultqueuetype: str | None = None

    def changes(self) -> dict[str, Any]:
        """The fields of a `VhostRecord` that it gives."""
        inner = convert(dict(self.metadata or {}), VhostSettings)
        kinds = (self.default_queue_type, self.defaultqueuetype, inner.default_queue_type)
        tags = inner.tags if self.tags is None else self.tags
        given = {
            "description": storable(inner.description if self.description is None else self.description, "description"),
            "tags": None if tags is None else _tags(tags),
            "default_queue_type": next((kind for kind in kinds if kind not in (None, "", "undefined")), None),
        }
        return {name: value for name, value in given.items() if value is not None}

    def record(self, vhost: str) -> VhostRecord:
        return VhostRecord(check_name(self.name, "virtual host"), **self.changes())


def _tags(given: str | list[str]) -> tuple[str, ...]:
    return clean_tags(given.split(",") if isinstance(given, str) else given)


def guest_hash(own_hash: str) -> str:
    """RabbitMQ's hash of the password `guest`. Its salt comes from RedMQ's own hash, so every export has the same."""
    salt = hashlib.sha256(own_hash.encode(errors="replace")).digest()[:4]
    return base64.b64encode(salt + hashlib.sha256(salt + GUEST.encode()).digest()).decode()


class UserExtras(Struct, frozen=True, gc=False):
    # Made in RedMQ, and so not held to what RabbitMQ would allow.
    native: bool | None = None
    # For a PUT that changes only the tags.
    keep_password: bool = False
    # An Argon2 hash, over which RabbitMQ would refuse the whole file if it were in the usual place.
    password_hash: str | None = None


class UserEntry(Entry, kw_only=True):
    harmless = ("limits",)

    name: str
    password: str | None = None
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    tags: str | list[str] | None = None
    # How versions before 2.6 said it.
    administrator: bool = False
    redmq: UserExtras = UserExtras()

    def __repr__(self) -> str:
        return f"UserEntry(name={self.name!r})"

    def record(self, vhost: str) -> UserRecord:
        """A plain `password` is left for the caller to hash, since that is slow."""
        if self.password and self.password_hash:
            raise Invalid("it has both a password and a password_hash")
        storable(self.password, "password")
        name, tags = check_name(self.name, "user"), _tags(self.tags or [])
        tags = clean_tags([*tags, ADMINISTRATOR]) if self.administrator else tags
        # A hash that someone has put in the usual place since the export is the newer.
        if (own_hash := self.redmq.password_hash) and (self.password_hash or "") in ("", guest_hash(own_hash)):
            if not (own_hash.startswith("$argon2") and own_hash.isascii()):
                raise Invalid("its redmq.password_hash is not an Argon2 hash")
            return UserRecord(name, own_hash, "argon2", tags, not self.redmq.native)
        return UserRecord(name, self.password_hash or "", self._hashing(), tags, not self.redmq.native)

    def _hashing(self) -> Hashing:
        if not self.password_hash:
            return "sha256"
        named = [
            own for own, theirs in ALGORITHMS.items() if (self.hashing_algorithm or theirs).lower() in (own, theirs)
        ]
        if not named:
            raise Lacking(f"RedMQ has no hashing algorithm {self.hashing_algorithm!r:.80}")
        if "argon2" in named and self.password_hash.startswith("$argon2") and self.password_hash.isascii():
            return "argon2"
        try:
            size = len(base64.b64decode(self.password_hash, validate=True))
        except ValueError:
            raise Invalid("its password_hash is not base64") from None
        # Versions before 3.6 name no algorithm, but the length tells.
        for hashing in named:
            if HASH_BYTES.get(hashing) == size:
                return hashing
        raise Invalid(f"its password_hash has the wrong length for {self.hashing_algorithm or 'any hashing algorithm'}")


class GrantEntry(Entry, kw_only=True):
    user: str
    configure: str
    write: str
    read: str

    def record(self, vhost: str) -> GrantRecord:
        patterns = (storable(pattern, "pattern") for pattern in (self.configure, self.write, self.read))
        return GrantRecord(vhost, check_name(self.user, "user"), *patterns)


class TopicGrantEntry(Entry, kw_only=True):
    user: str
    exchange: str
    write: str
    read: str

    def record(self, vhost: str) -> TopicGrantRecord:
        texts = (storable(text, "name or pattern") for text in (self.exchange, self.write, self.read))
        return TopicGrantRecord(vhost, check_name(self.user, "user"), *texts)


class VhostLimitEntry(Entry, kw_only=True):
    name: str
    value: int

    def record(self, vhost: str) -> LimitRecord:
        return limit_record("vhost", vhost, self.name, self.value)


class UserLimitEntry(Entry, kw_only=True):
    user: str
    name: str
    value: int

    def record(self, vhost: str) -> LimitRecord:
        return limit_record("user", self.user, self.name, self.value)
