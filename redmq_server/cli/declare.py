"""Commands that declare, bind, purge and delete channels and exchanges."""

from collections.abc import Callable
from typing import Any, get_args

import click

from redmq_client.protocol.names import split_address
from redmq_server.cli.options import connect, pairs_option, seconds_option, url_option, yes_option
from redmq_server.cli.terminal import confirm, counted, remark
from redmq_server.model.options import Overflow

LIMITS = ("max-attempts", "ttl", "max-length", "max-bytes", "expires")


@click.group("declare")
def declare_command() -> None:
    """Create a channel or an exchange, or change a channel's options."""


@declare_command.command("channel")
@click.argument("name")
@click.option("--max-attempts", type=click.IntRange(1), help="Deliveries before a message becomes a dead letter.")
@seconds_option("--backoff", "The delay before the first retry.")
@click.option("--dead-letter", metavar="ADDRESS", help="Where dead letters go, in place of NAME.dead.")
@click.option("--keep-dead/--drop-dead", default=None, help="Keep dead letters in NAME.dead, or drop and count them.")
@seconds_option("--ttl", "How long a message may wait.")
@click.option("--max-length", type=click.IntRange(0), help="The most messages that may wait.")
@click.option("--max-bytes", type=click.IntRange(0), help="The most bytes of bodies that may wait.")
@click.option("--overflow", type=click.Choice(get_args(Overflow)), help="What a full channel does.")
@click.option("--max-priority", type=click.IntRange(0, 255), help="Higher priorities count as this one.")
@click.option("--single-active/--no-single-active", default=None, help="Deliver to one reader at a time.")
@seconds_option("--dedupe-window", "How long a dedupe key is remembered.")
@seconds_option("--expires", "Delete the channel after this long with no reader.")
@click.option("--unlimited", multiple=True, type=click.Choice(LIMITS), help="Take this limit off. Repeatable.")
@url_option
def declare_channel(
    name: str, keep_dead: bool | None, unlimited: tuple[str, ...], url: str | None, **given: Any
) -> None:
    """Create the channel NAME, or change it. Options that are left out stay as they are."""
    options = {option: value for option, value in given.items() if value is not None}
    if keep_dead is not None:
        if "dead_letter" in options:
            raise click.UsageError("Give only one of --dead-letter, --keep-dead and --drop-dead.")
        options["dead_letter"] = keep_dead
    for limit in unlimited:
        if options.setdefault(limit.replace("-", "_"), None) is not None:
            raise click.UsageError(f"Give --{limit} or --unlimited {limit}, not both.")
    with connect(url) as client:
        client.channel(name, **options).close()


@declare_command.command("exchange")
@click.argument("name")
@click.argument("handler")
@click.option("--alternate", metavar="EXCHANGE", help="The exchange that gets what this one cannot route.")
@url_option
def declare_exchange(name: str, handler: str, alternate: str | None, url: str | None) -> None:
    """Create the exchange NAME, routed by HANDLER, such as topic."""
    with connect(url) as client:
        client.declare_exchange(name, handler, alternate)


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
@yes_option
@url_option
def purge_command(channel: str, yes: bool, url: str | None) -> None:
    """Drop the messages that wait on CHANNEL."""
    with connect(url) as client:
        confirm(f"Drop every message that waits on {channel!r}?", yes)
        remark(f"Dropped {counted(client.purge(channel), 'message')}.")


@click.command("delete")
@click.argument("name")
@click.option("--exchange", is_flag=True, help="NAME is an exchange.")
@yes_option
@url_option
def delete_command(name: str, exchange: bool, yes: bool, url: str | None) -> None:
    """Delete the channel or exchange NAME, with its bindings."""
    with connect(url) as client:
        if exchange:
            confirm(f"Delete the exchange {name!r} and its bindings?", yes)
            client.delete_exchange(name)
            remark(f"Deleted the exchange {name!r}.")
        else:
            confirm(f"Delete the channel {name!r} and its messages?", yes)
            remark(f"Deleted the channel {name!r} and {counted(client.delete_channel(name), 'message')}.")
