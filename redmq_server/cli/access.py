"""`redmq user` and `redmq vhost`."""

import os
import sys

import click

from redmq_server.auth.tags import IMPERSONATOR, MANAGEMENT_TAGS
from redmq_server.cli.costs import Approval, approval_options
from redmq_server.cli.options import administer, json_option, url_option, yes_option
from redmq_server.cli.terminal import compact_json, confirm, remark, show_json, show_table

MAX_PASSWORD_BYTES = 4096
RIGHTS = ("configure", "write", "read")

# There is no option for the password itself: it would show in the shell's history and the list of processes.
password_option = click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
vhost_option = click.option("--vhost", default="/", show_default=True, metavar="NAME", help="The virtual host.")


@click.group("user")
def user_command() -> None:
    """Manage users and their permissions."""


@user_command.command("add")
@click.argument("name")
@click.option("--administrator", is_flag=True, help="May manage users, virtual hosts and definitions.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="As for `user tags`. Repeatable.")
@password_option
@url_option
def add_user(name: str, administrator: bool, tags: tuple[str, ...], password_stdin: bool, url: str | None) -> None:
    """Add a user, who needs a grant to send or receive."""
    with administer(url) as client:
        client.add_user(name, _password(password_stdin), administrator=administrator, tags=tags)
    remark(f"Added the user {name!r}. Give it access with `redmq user grant`.")
    _remark_on_tags(tags)


@user_command.command("tags")
@click.argument("name")
@click.argument("tags", nargs=-1, metavar="[TAG]...")
@url_option
def set_tags(name: str, tags: tuple[str, ...], url: str | None) -> None:
    """Replace a user's tags. With no TAG, remove them all.

    Those with a meaning are management, policymaker, monitoring, administrator and impersonator.
    """
    with administer(url) as client:
        client.set_tags(name, tags)
    remark(f"{name!r} now has {f'the tags {compact_json(tags)}' if tags else 'no tags'}.")
    _remark_on_tags(tags)


@user_command.command("passwd")
@click.argument("name")
@click.option("--close-connections", is_flag=True, help="Close the connections that used the old password.")
@password_option
@url_option
def set_password(name: str, close_connections: bool, password_stdin: bool, url: str | None) -> None:
    """Change a user's password, and count the connections that used the old one."""
    with administer(url) as client:
        count = client.set_password(name, _password(password_stdin), close_connections=close_connections)
    remark(f"Changed the password of {name!r}.")
    connections = f"{count:,} connection{'' if count == 1 else 's'}"
    if close_connections:
        remark(f"Closed {connections} that used the old one.")
    elif count:
        remark(f"Left open {connections} that used the old one. To close them, repeat with --close-connections.")


@user_command.command("grant")
@click.argument("name")
@vhost_option
@click.option("--configure", metavar="REGEX", help="Names that it may create and delete.")
@click.option("--write", metavar="REGEX", help="Names that it may send to.")
@click.option("--read", metavar="REGEX", help="Names that it may receive or bind from.")
@url_option
def grant(name: str, vhost: str, url: str | None, **patterns: str | None) -> None:
    """Replace a user's permissions in a virtual host.

    A pattern that is left out allows nothing, and '.*' allows everything.
    """
    if all(pattern is None for pattern in patterns.values()):
        raise click.UsageError("Give at least one of --configure, --write and --read.")
    rights = {right: patterns[right] or "" for right in RIGHTS}
    with administer(url) as client:
        client.grant(name, vhost, **rights)
    spelt = (f"{right} {pattern or 'nothing'}" for right, pattern in rights.items())
    remark(f"In {vhost!r}, {name!r} may now {', '.join(spelt)}.")


@user_command.command("revoke")
@click.argument("name")
@vhost_option
@url_option
def revoke(name: str, vhost: str, url: str | None) -> None:
    """Take away a user's access to a virtual host."""
    with administer(url) as client:
        client.revoke(name, vhost)
    remark(f"Took away the access of {name!r} to {vhost!r}.")


@user_command.command("grant-topic")
@click.argument("name")
@click.argument("exchange")
@vhost_option
@click.option("--write", metavar="REGEX", help="Keys that it may send with.")
@click.option("--read", metavar="REGEX", help="Keys that it may bind with.")
@url_option
def grant_topic(name: str, exchange: str, vhost: str, write: str | None, read: str | None, url: str | None) -> None:
    """Limit the keys that a user may use on a topic exchange.

    A pattern that is left out allows nothing.
    """
    if write is None and read is None:
        raise click.UsageError("Give at least one of --write and --read.")
    with administer(url) as client:
        client.grant_topic(name, exchange, vhost, write=write or "", read=read or "")
    remark(f"On {exchange!r} in {vhost!r}, {name!r} may now write {write or 'nothing'}, read {read or 'nothing'}.")


@user_command.command("revoke-topic")
@click.argument("name")
@click.argument("exchange", required=False)
@vhost_option
@url_option
def revoke_topic(name: str, exchange: str | None, vhost: str, url: str | None) -> None:
    """Lift the limit of `grant-topic`, on one exchange or all."""
    with administer(url) as client:
        client.revoke_topic(name, exchange, vhost)
    remark(f"{name!r} may now use any key on {'the exchanges' if exchange is None else repr(exchange)} in {vhost!r}.")


@user_command.command("list")
@json_option
@url_option
def list_users(as_json: bool, url: str | None) -> None:
    """List users, with a line for each grant and topic grant."""
    with administer(url) as client:
        users = client.users()
    if as_json:
        show_json(users)
        return
    fields = ["vhost", *RIGHTS, *["exchange"] * any(user["topic_grants"] for user in users)]
    rows = [
        [user["name"], ",".join(user["tags"]), *(each.get(field) for field in fields)]
        for user in users
        for each in user["grants"] + user["topic_grants"] or [{}]
    ]
    show_table(["name", "tags", *fields], rows)


@user_command.command("delete")
@click.argument("name")
@yes_option
@url_option
def delete_user(name: str, yes: bool, url: str | None) -> None:
    """Delete a user, and close its connections."""
    with administer(url) as client:
        confirm(f"Delete the user {name!r}?", yes)
        client.delete_user(name)
    remark(f"Deleted the user {name!r}.")


@click.group("vhost")
def vhost_command() -> None:
    """Manage virtual hosts."""


@vhost_command.command("add")
@click.argument("name")
@click.option("--description", metavar="TEXT", help="What it is for.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A label. Repeatable.")
@click.option(
    "--default-queue-type",
    type=click.Choice(["classic", "quorum", "stream"]),
    help="The type of an AMQP queue that is declared with none.",
)
@url_option
def add_vhost(
    name: str, description: str | None, tags: tuple[str, ...], default_queue_type: str | None, url: str | None
) -> None:
    """Add a virtual host, or change the settings that are given."""
    with administer(url) as client:
        existed = name in [vhost["name"] for vhost in client.vhosts()]
        client.add_vhost(name, description=description, tags=tags or None, default_queue_type=default_queue_type)
    remark(f"{'Updated' if existed else 'Added'} the virtual host {name!r}.")


@vhost_command.command("list")
@json_option
@url_option
def list_vhosts(as_json: bool, url: str | None) -> None:
    """List virtual hosts."""
    with administer(url) as client:
        vhosts = client.vhosts()
    if as_json:
        show_json(vhosts)
    else:
        rows = ([v["name"], v["description"], ",".join(v["tags"]), v["default_queue_type"]] for v in vhosts)
        show_table(["name", "description", "tags", "default_queue_type"], rows)


@vhost_command.command("delete")
@click.argument("name")
@approval_options
@url_option
def delete_vhost(name: str, yes: bool, dry_run: bool, url: str | None) -> None:
    """Delete a virtual host and everything in it."""
    with administer(url) as client:
        question = f"Delete the virtual host {name!r}, with all its channels and messages?"
        if Approval(client, yes, dry_run).to_destroy(question, "delete_vhost", name):
            client.delete_vhost(name)
            remark(f"Deleted the virtual host {name!r}.")


def _remark_on_tags(tags: tuple[str, ...]) -> None:
    """Any tag may be kept, so a misspelt one is no error."""
    for tag in sorted(set(tags) - {*MANAGEMENT_TAGS, IMPERSONATOR}):
        remark(f"The tag {tag!r} gives no rights. `redmq user tags --help` lists those that do.")


def _password(from_stdin: bool) -> str:
    if not from_stdin:
        if not os.isatty(0):
            raise click.UsageError("There is no terminal on which to ask for the password: use --password-stdin.")
        typed: str = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
        return typed
    data = sys.stdin.buffer.read(MAX_PASSWORD_BYTES + 1)
    try:
        password = data.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise click.ClickException("the password on standard input is not UTF-8") from None
    if not password or "\n" in password or len(data) > MAX_PASSWORD_BYTES:
        raise click.ClickException(f"standard input must hold one line: a password of 1 to {MAX_PASSWORD_BYTES} bytes")
    return password
