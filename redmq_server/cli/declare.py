"""Commands that declare, bind, purge and delete channels and exchanges."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, get_args

import click

from redmq_client.protocol.names import split_address
from redmq_client.protocol.wording import counted
from redmq_server.cli.costs import Approval, approval_options
from redmq_server.cli.options import connect, pairs_option, seconds_option, url_option
from redmq_server.cli.terminal import confirm, remark
from redmq_server.model.options import Overflow
from redmq_server.service.units import parse_duration, parse_size

LIMITS = ("max-attempts", "ttl", "max-length", "max-bytes", "expires", "ack-timeout", "rate")


def _parse_rate(text: str) -> float:
    """Deliveries a second, as in `0.5`, `100/m` or `10/5s`."""
    count, slash, period = text.partition("/")
    with contextlib.suppress(ValueError, ZeroDivisionError):
        rate = float(count) / (parse_duration(f"1{period}" if period.isalpha() else period) if slash else 1)
        if 0 < rate < math.inf:
            return rate
    raise ValueError(f"{text!r} is not a rate above zero, such as 5 (a second), 0.5, 100/m or 10/5s")


def _stated(given: dict[str, Any], unlimited: tuple[str, ...]) -> dict[str, Any]:
    """The options that were given, with None for those that are taken off."""
    options = {option: value for option, value in given.items() if value is not None}
    for limit in unlimited:
        if options.setdefault(limit.replace("-", "_"), None) is not None:
            raise click.UsageError(f"Give --{limit} or --unlimited {limit}, not both.")
    return options


@click.group("declare")
def declare_command() -> None:
    """Create or change a channel, a stream or an exchange."""


@declare_command.command("channel")
@click.argument("name")
@click.option("--max-attempts", type=click.IntRange(1), help="Deliveries before a message becomes a dead letter.")
@seconds_option("--backoff", "The delay before the first retry.")
@click.option("--dead-letter", metavar="ADDRESS", help="Where dead letters go, in place of NAME.dead.")
@click.option("--keep-dead/--drop-dead", default=None, help="Keep dead letters in NAME.dead, or drop and count them.")
@seconds_option("--ttl", "How long a message may wait.")
@click.option("--max-length", type=click.IntRange(0), help="The most messages that may wait.")
@click.option("--max-bytes", type=parse_size, metavar="SIZE", help="The most bytes of bodies that may wait.")
@click.option("--overflow", type=click.Choice(get_args(Overflow)), help="What a full channel does.")
@click.option("--max-priority", type=click.IntRange(0, 255), help="Higher priorities count as this one.")
@click.option("--single-active/--no-single-active", default=None, help="Deliver to one reader at a time.")
@seconds_option("--dedupe-window", "How long a dedupe key is remembered.")
@seconds_option("--expires", "Delete the channel after this long with no reader.")
@seconds_option("--ack-timeout", "How long a reader may leave a message unsettled before it returns.")
@click.option("--rate", type=_parse_rate, metavar="RATE", help="The most deliveries a second, or as in 100/m.")
@click.option("--unlimited", multiple=True, type=click.Choice(LIMITS), help="Take this limit off. Repeatable.")
@approval_options
@url_option
def declare_channel(
    name: str,
    keep_dead: bool | None,
    unlimited: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    url: str | None,
    **given: Any,
) -> None:
    """Create the channel NAME, or change it. Options that are left out stay as they are."""
    options = _stated(given, unlimited)
    if keep_dead is not None:
        if "dead_letter" in options:
            raise click.UsageError("Give only one of --dead-letter, --keep-dead and --drop-dead.")
        options["dead_letter"] = keep_dead
    with connect(url) as client:
        if Approval(client, yes, dry_run).to_change("channel", name, **options):
            client.channel(name, **options).close()


@declare_command.command("stream")
@click.argument("name")
@seconds_option("--retain", "How long messages are kept.")
@click.option("--retain-bytes", type=parse_size, metavar="SIZE", help="How many bytes of bodies are kept.")
@click.option(
    "--unlimited", multiple=True, type=click.Choice(["retain", "retain-bytes"]), help="Take this limit off. Repeatable."
)
@approval_options
@url_option
def declare_stream(
    name: str, unlimited: tuple[str, ...], yes: bool, dry_run: bool, url: str | None, **given: Any
) -> None:
    """Create the stream NAME, or change it.

    A stream keeps what is read: with no limit, for ever.
    """
    options = _stated(given, unlimited)
    with connect(url) as client:
        if Approval(client, yes, dry_run).to_change("channel", name, **options):
            client.stream(name, **options).close()


@declare_command.command("exchange")
@click.argument("name")
@click.argument("handler")
@click.option("--alternate", metavar="EXCHANGE", help="The exchange that gets what this one cannot route.")
@pairs_option("--argument", "-a", "An argument for the handler.")
@click.option("--no-arguments", is_flag=True, help="Remove the arguments that it has.")
@url_option
def declare_exchange(
    name: str, handler: str, alternate: str | None, arguments: dict[str, Any], no_arguments: bool, url: str | None
) -> None:
    """Create the exchange NAME, routed by HANDLER, such as topic.

    If it exists, the arguments that are given replace all of its own, and its bindings stay.
    """
    if arguments and no_arguments:
        raise click.UsageError("Give --argument or --no-arguments, not both.")
    with connect(url) as client:
        client.declare_exchange(name, handler, alternate, {} if no_arguments else arguments or None)


def _binding_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("channel"),
        click.argument("address"),
        pairs_option("--argument", "-a", "An argument of the binding, such as a header to match."),
        click.option(
            "--to",
            type=click.Choice(["channel", "exchange", "broadcast"]),
            default="channel",
            help="What CHANNEL names, if not a channel.",
        ),
        url_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command("bind")
@_binding_options
def bind_command(channel: str, address: str, arguments: dict[str, Any], to: str, url: str | None) -> None:
    """Have what is sent to ADDRESS stored on CHANNEL.

    The channel is created if need be.
    """
    with connect(url) as client:
        client.bind(address, arguments, **{to: channel})


@click.command("unbind")
@_binding_options
def unbind_command(channel: str, address: str, arguments: dict[str, Any], to: str, url: str | None) -> None:
    """Remove a binding, named as it was for `bind`."""
    with connect(url) as client:
        exchange, key = split_address(address)
        binding = {"exchange": exchange, "key": key, "kind": to, "destination": channel, "arguments": arguments}
        existed = binding in client.bindings()
        client.unbind(address, arguments, **{to: channel})
    if not existed:
        remark("There was no such binding. `redmq bindings` lists them, with their arguments.")


@click.command("purge")
@click.argument("channel")
@approval_options
@url_option
def purge_command(channel: str, yes: bool, dry_run: bool, url: str | None) -> None:
    """Drop the messages that wait on CHANNEL."""
    with connect(url) as client:
        if Approval(client, yes, dry_run).to_destroy(
            f"Drop every message that waits on {channel!r}?", "purge", channel
        ):
            remark(f"Dropped {counted(client.purge(channel), 'message')}.")


@click.command("delete")
@click.argument("name")
@click.option("--exchange", is_flag=True, help="NAME is an exchange.")
@click.option("--cursor", metavar="CURSOR", help="Delete only this cursor of the stream NAME.")
@approval_options
@url_option
def delete_command(name: str, exchange: bool, cursor: str | None, yes: bool, dry_run: bool, url: str | None) -> None:
    """Delete the channel or exchange NAME, with its bindings."""
    if cursor is not None and (exchange or dry_run):
        raise click.UsageError("--cursor goes with neither --exchange nor --dry-run.")
    with connect(url) as client:
        approval = Approval(client, yes, dry_run)
        if cursor is not None:
            confirm(f"Forget how far {cursor!r} has read in {name!r}?", yes)
            existed = client.delete_cursor(name, cursor)
            remark(f"Deleted the cursor {cursor!r}." if existed else "There was no such cursor.")
        elif exchange:
            if approval.to_destroy(f"Delete the exchange {name!r} and its bindings?", "delete_exchange", name):
                client.delete_exchange(name)
                remark(f"Deleted the exchange {name!r}.")
        elif approval.to_destroy(f"Delete the channel {name!r} and its messages?", "delete_channel", name):
            remark(f"Deleted the channel {name!r} and {counted(client.delete_channel(name), 'message')}.")
