"""What a user's tags allow, in every virtual host. They are RabbitMQ's. Any other tag is kept and means nothing."""

from collections.abc import Iterable

from redmq_client.protocol.errors import AccessDenied, Invalid
from redmq_client.protocol.names import check_name
from redmq_server.model.records import UserRecord

ADMINISTRATOR = "administrator"
# May see every listing and report, and can change or read nothing by it.
MONITORING = "monitoring"
POLICYMAKER = "policymaker"
# May publish with another user's name in AMQP's `user_id`. Not even an administrator may without it.
IMPERSONATOR = "impersonator"
# An imported user needs one of these for the HTTP API and for listings.
MANAGEMENT_TAGS = frozenset({"management", POLICYMAKER, MONITORING, ADMINISTRATOR})


def is_administrator(user: UserRecord | None) -> bool:
    return user is not None and ADMINISTRATOR in user.tags


def is_policymaker(user: UserRecord | None) -> bool:
    return user is not None and (ADMINISTRATOR in user.tags or POLICYMAKER in user.tags)


def sees_all(user: UserRecord | None) -> bool:
    return user is not None and (ADMINISTRATOR in user.tags or MONITORING in user.tags)


def may_impersonate(user: UserRecord | None) -> bool:
    return user is not None and IMPERSONATOR in user.tags


def may_list(user: UserRecord | None) -> bool:
    return user is not None and not (user.imported and MANAGEMENT_TAGS.isdisjoint(user.tags))


def require_listing(name: str, user: UserRecord | None) -> None:
    if not may_list(user):
        raise AccessDenied(f"user {name!r} is not a management user: an administrator must give it the tag management")


def clean_tags(tags: Iterable[str]) -> tuple[str, ...]:
    """Each once, with no space around it."""
    return tuple(dict.fromkeys(check_name(tag.strip(), "tag") for tag in tags if tag.strip()))


def can_administer(user: UserRecord) -> bool:
    return is_administrator(user) and bool(user.password_hash) and not _obstacle(user)


def check_can_sign_in(user: UserRecord, old: UserRecord | None = None) -> None:
    """`old` is the user as they are now. One who has such a name already, as from an import, can still be changed."""
    if (obstacle := _obstacle(user)) and not (old and _obstacle(old)):
        raise Invalid(f"a user named {user.name!r:.260} could not sign in: {obstacle}")


def _obstacle(user: UserRecord) -> str | None:
    if user.name != user.name.strip():
        return "the name starts or ends with a space"
    if not user.name.isprintable():
        return "the name has a character that cannot be typed"
    if ":" in user.name and not MANAGEMENT_TAGS.isdisjoint(user.tags):
        return "the console and the HTTP API take all after a colon for the password"
    return None
