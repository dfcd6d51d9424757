"""`redmq send`."""

import os
import re
import signal
from functools import partial
from typing import Any, cast

import click

from redmq_client import Client, SendOptions, TooLarge
from redmq_client.protocol.names import split_address
from redmq_client.protocol.wording import counted
from redmq_server.cli.line_sender import LineSender
from redmq_server.cli.lines import read_lines
from redmq_server.cli.messages import read_body
from redmq_server.cli.options import connect, pairs_option, parse_regex, seconds_option, url_option
from redmq_server.cli.terminal import STDIN, remark, show
from redmq_server.service.units import parse_moment


@click.command("send")
@click.argument("address")
@click.argument("body", required=False)
@click.option("--whole", is_flag=True, help="Send all of standard input, unchanged, as one message.")
@click.option("--json", "as_json", is_flag=True, help="Each body is JSON, and readers get its value.")
@click.option(
    "--key-regex",
    type=parse_regex,
    metavar="REGEX",
    help="Take each line's key from the line: the groups joined by dots, or else the whole match. "
    "It is added to the key of ADDRESS.",
)
@click.option("--allow-unroutable", is_flag=True, help="Carry on past what matches no binding, or not --key-regex.")
@pairs_option("--header", "-H", "A header.")
@seconds_option("--delay", "Deliver no sooner than this.")
@click.option("--at", type=parse_moment, metavar="DATE", help="Deliver no sooner than this ISO date and time.")
@seconds_option("--ttl", "Make it a dead letter if it waits longer than this.")
@click.option("--priority", type=click.IntRange(0, 255), help="Higher is delivered first.")
@click.option("--dedupe", metavar="KEY", help="Store nothing if the channel has seen this key lately.")
@click.option("--group", metavar="KEY", help="A group's messages are worked on one at a time, in order.")
@click.option("--print-id", is_flag=True, help="Print the message's id, as `cancel` takes it.")
@url_option
def send_command(
    address: str,
    body: str | None,
    whole: bool,
    as_json: bool,
    key_regex: re.Pattern[str] | None,
    allow_unroutable: bool,
    print_id: bool,
    url: str | None,
    **given: Any,
) -> None:
    """Send BODY, or each line of standard input.

    ADDRESS is EXCHANGE@KEY, or a channel's name.
    """
    by_line = body is None and not whole
    if whole and body is not None:
        raise click.UsageError("Give BODY or --whole, not both.")
    if key_regex and not by_line:
        raise click.UsageError("--key-regex needs lines on standard input.")
    if by_line and given["dedupe"] is not None:
        raise click.UsageError("--dedupe needs a single message: it would drop every line but the first.")
    if by_line and print_id:
        raise click.UsageError("--print-id needs a single message.")
    if given["delay"] is not None and given["at"]:
        raise click.UsageError("Give --delay or --at, not both.")
    exchange, key = split_address(f"{address}@" if key_regex and "@" not in address else address)
    options = cast(SendOptions, {**given, "mandatory": not allow_unroutable})

    with connect(url) as client:
        if body is None and os.isatty(STDIN):
            remark("Reading from the terminal. End with Ctrl-D.")
        if by_line:
            # So that the account of what was sent is printed however it is stopped.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            lines = read_lines(partial(os.read, STDIN), client.max_body_bytes)
            LineSender(client, (exchange, key), key_regex, as_json, options).run(lines)
        else:
            data = _read_whole(client.max_body_bytes) if body is None else os.fsencode(body)
            _send_one(client, read_body(data, as_json=as_json), address, options, print_id=print_id)


def _read_whole(max_bytes: int) -> bytes:
    with open(STDIN, "rb", closefd=False) as stdin:
        data = stdin.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise TooLarge(f"the input is longer than the broker's limit of {max_bytes:,} bytes")
    return data


def _send_one(client: Client, body: Any, address: str, options: SendOptions, *, print_id: bool) -> None:
    receipt = client.send(body, address, **options)
    if print_id and not receipt.duplicate:
        show(receipt.id)
    for name in receipt.created:
        remark(f"Created the channel {name!r}.")
    if receipt.duplicate:
        remark("Not stored again: it is a duplicate.")
    else:
        remark(f"Sent to {counted(receipt.routed, 'channel')}." if receipt.routed else "Sent. No channel stored it.")
