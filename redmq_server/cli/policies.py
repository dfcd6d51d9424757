"""`redmq policy` and `redmq limit`."""

from typing import Any

import click

from redmq_server.cli.costs import Approval, approval_options
from redmq_server.cli.options import administer, json_option, parse_json, url_option
from redmq_server.cli.terminal import compact_json, remark, show_json, show_table

vhost_option = click.option("--vhost", metavar="NAME", help="The virtual host, if not that of the broker's URL.")
operator_option = click.option("--operator", is_flag=True, help="An operator policy, which caps what others ask for.")
limit_argument = click.argument("name", type=click.Choice(["max-connections", "max-queues", "max-channels"]))
limited_vhost_option = click.option("--vhost", metavar="NAME", help="The virtual host that is limited.")
limited_user_option = click.option("--user", metavar="NAME", help="The user that is limited.")


def _definition(text: str) -> dict[str, Any]:
    if not isinstance(definition := parse_json(text), dict):
        raise ValueError('it must be a JSON object, such as {"max-length": 1000}')
    return definition


@click.group("policy")
def policy_command() -> None:
    """Manage policies, which give settings by name."""


@policy_command.command("set")
@click.argument("name")
@click.argument("pattern")
@click.argument("definition", type=_definition)
@click.option("--apply-to", default="all", metavar="KIND", help="Only queues, exchanges, quorum_queues and so on.")
@click.option("--priority", type=int, default=0, help="Of the policies that match, the highest applies.")
@operator_option
@vhost_option
@approval_options
@url_option
def set_policy(
    name: str, pattern: str, definition: dict[str, Any], yes: bool, dry_run: bool, url: str | None, **settings: Any
) -> None:
    """Create or replace a policy.

    What has a name that the regular expression PATTERN matches gets DEFINITION, a JSON object with RabbitMQ's keys.
    """
    with administer(url) as client:
        if Approval(client, yes, dry_run).to_change("set_policy", name, pattern, definition, **settings):
            client.set_policy(name, pattern, definition, **settings)
            remark(f"Set the {'operator ' * settings['operator']}policy {name!r}.")


@policy_command.command("list")
@vhost_option
@json_option
@url_option
def list_policies(vhost: str | None, as_json: bool, url: str | None) -> None:
    """List policies and operator policies."""
    with administer(url) as client:
        policies = client.policies(vhost)
    if as_json:
        show_json(policies)
        return
    fields = ["name", "operator", "pattern", "apply-to", "priority"]
    rows = ([*(policy[field] for field in fields), compact_json(policy["definition"])] for policy in policies)
    show_table([*fields, "definition"], rows)


@policy_command.command("delete")
@click.argument("name")
@operator_option
@vhost_option
@approval_options
@url_option
def delete_policy(name: str, operator: bool, vhost: str | None, yes: bool, dry_run: bool, url: str | None) -> None:
    """Delete a policy."""
    with administer(url) as client:
        if Approval(client, yes, dry_run).to_change("delete_policy", name, vhost=vhost, operator=operator):
            client.delete_policy(name, vhost=vhost, operator=operator)
            remark(f"Deleted the {'operator ' * operator}policy {name!r}.")


@click.group("limit")
def limit_command() -> None:
    """Manage limits on virtual hosts and users."""


@limit_command.command("set")
@limit_argument
@click.argument("value", type=click.IntRange(0))
@limited_vhost_option
@limited_user_option
@url_option
def set_limit(name: str, value: int, vhost: str | None, user: str | None, url: str | None) -> None:
    """Set a limit.

    A virtual host has max-connections and max-queues. A user has max-connections and max-channels, which are AMQP's.
    """
    whose = _whose(vhost, user)
    with administer(url) as client:
        client.set_limit(name, value, vhost=vhost, user=user)
    remark(f"Set {name} to {value:,} for {whose}.")


@limit_command.command("clear")
@limit_argument
@limited_vhost_option
@limited_user_option
@url_option
def clear_limit(name: str, vhost: str | None, user: str | None, url: str | None) -> None:
    """Take a limit off."""
    whose = _whose(vhost, user)
    with administer(url) as client:
        client.clear_limit(name, vhost=vhost, user=user)
    remark(f"Took {name} off {whose}.")


@limit_command.command("list")
@json_option
@url_option
def list_limits(as_json: bool, url: str | None) -> None:
    """List the limits of every virtual host and user."""
    with administer(url) as client:
        holders = {"vhost": client.vhosts(), "user": client.users()}
    limits = [
        {"kind": kind, "name": holder["name"], "limit": limit, "value": value}
        for kind, listing in holders.items()
        for holder in listing
        for limit, value in holder["limits"].items()
    ]
    if as_json:
        show_json(limits)
    else:
        show_table(["kind", "name", "limit", "value"], ([*limit.values()] for limit in limits))


def _whose(vhost: str | None, user: str | None) -> str:
    if (vhost is None) == (user is None):
        raise click.UsageError("Give either --vhost or --user.")
    return f"the user {user!r}" if vhost is None else f"the virtual host {vhost!r}"
