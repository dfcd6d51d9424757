"""Commands that steer work: `pause`, `resume`, `cancel`, and schedules."""

import os

import click

from redmq_server.cli.messages import read_body
from redmq_server.cli.options import connect, pairs_option, seconds_option, url_option
from redmq_server.cli.terminal import escape, remark, spell_time


@click.command("pause")
@click.argument("channel")
@url_option
def pause_command(channel: str, url: str | None) -> None:
    """Stop CHANNEL's deliveries. Sends go on."""
    with connect(url) as client:
        client.pause(channel)
    remark(f"Paused {channel!r}. It delivers nothing until `redmq resume`.")


@click.command("resume")
@click.argument("channel")
@url_option
def resume_command(channel: str, url: str | None) -> None:
    """Start a paused channel's deliveries again."""
    with connect(url) as client:
        client.resume(channel)
    remark(f"Resumed {channel!r}.")


@click.command("cancel")
@click.argument("channel")
@click.argument("identity", metavar="ID")
@url_option
def cancel_command(channel: str, identity: str, url: str | None) -> None:
    """Withdraw a delayed message.

    Its ID comes from `send --print-id` or `peek --state delayed`.
    """
    with connect(url) as client:
        if not client.cancel(channel, identity.lower()):
            raise click.ClickException(escape(f"no delayed message on {channel!r} has that id; it may have come due"))
    remark("Cancelled the message.")


@click.command("schedule")
@click.argument("name")
@click.argument("address")
@click.argument("body", default="")
@click.option("--cron", metavar="LINE", help="When to send, as in '30 2 * * mon-fri'.")
@seconds_option("--every", "How often to send, in place of --cron.")
@click.option(
    "--timezone", default="UTC", show_default=True, metavar="ZONE", help="The cron line's, as in Europe/Oslo."
)
@click.option("--json", "as_json", is_flag=True, help="The body is JSON, and readers get its value.")
@pairs_option("--header", "-H", "A header.")
@url_option
def schedule_command(
    name: str,
    address: str,
    body: str,
    cron: str | None,
    every: float | None,
    timezone: str,
    as_json: bool,
    headers: dict[str, object],
    url: str | None,
) -> None:
    """Have BODY sent to ADDRESS at set times.

    A schedule called NAME is created, or replaced.
    """
    if (cron is None) == (every is None):
        raise click.UsageError("Give either --cron or --every.")
    value = read_body(os.fsencode(body), as_json=as_json)
    with connect(url) as client:
        schedule = client.schedule(name, value, address, cron, every, timezone, headers=headers)
    remark(f"Scheduled {name!r}. It is next sent at {spell_time(schedule['next'])}.")


@click.command("unschedule")
@click.argument("name")
@url_option
def unschedule_command(name: str, url: str | None) -> None:
    """Delete a schedule."""
    with connect(url) as client:
        existed = client.unschedule(name)
    remark(
        f"Deleted the schedule {name!r}." if existed else "There was no such schedule. `redmq schedules` lists them."
    )
