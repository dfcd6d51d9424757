"""Hashing and checking passwords. Both take tens of milliseconds, so they belong off the reactor."""

import base64
import hashlib
import hmac

import argon2

from redmq_server.model.records import UserRecord

# OWASP's memory and passes for Argon2id, in two lanes to halve the wait.
# Above 32 MiB, glibc gives the memory back after each use.
_hasher = argon2.PasswordHasher(time_cost=1, memory_cost=46 * 1024, parallelism=2)
_SALT_BYTES = 4


def hash_password(password: str) -> str:
    return _hasher.hash(password)


def is_right(user: UserRecord | None, password: str) -> bool:
    if user is None or not user.password_hash:
        # As slow as a real check, so that the time does not tell which users exist.
        hash_password(password)
        return False
    try:
        if user.hashing == "argon2":
            return _hasher.verify(user.password_hash, password)
        # RabbitMQ's form: base64 of a salt, then the digest of the salt and the password.
        stored = base64.b64decode(user.password_hash)
    except (argon2.exceptions.VerificationError, ValueError):
        return False
    salt, digest = stored[:_SALT_BYTES], stored[_SALT_BYTES:]
    return hmac.compare_digest(hashlib.new(user.hashing, salt + password.encode()).digest(), digest)
