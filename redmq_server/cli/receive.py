"""`redmq receive` and `redmq listen`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from redmq_client import Channel, Client, NotFound
from redmq_server.cli.messages import Printer
from redmq_server.cli.options import connect, pairs_option, seconds_option, url_option
from redmq_server.cli.terminal import remark

# After a signal, how long a write may stay blocked before it is given up.
GRACE_SECONDS = 2


def _reading_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--count", "-n", type=click.IntRange(0), help="Stop after this many."),
        seconds_option("--idle", "Stop once nothing has come for this long."),
        click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line, with address and headers."),
        click.option("--with-address", is_flag=True, help="Print the address and a tab before each body."),
        click.option("--no-newline", is_flag=True, help="Print nothing after a body."),
        url_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command("receive")
@click.argument("channel")
@_reading_options
def receive_command(channel: str, count: int | None, idle: float | None, url: str | None, **style: bool) -> None:
    """Take messages from CHANNEL and print them.

    Each is acked only once it has been written out.
    """
    printer = Printer(**style)
    with connect(url) as client, _stopping_on_signals(source := _open(client, channel)), source:
        for message in source.messages(limit=count, idle=idle):
            try:
                printer.print(message)
            except BaseException:
                message.release()
                raise
            message.ack()


@click.command("listen")
@click.argument("address")
@pairs_option("--argument", "-a", "An argument of the tap, as for a binding.")
@_reading_options
def listen_command(
    address: str, arguments: dict[str, Any], count: int | None, idle: float | None, url: str | None, **style: bool
) -> None:
    """Print live copies, taking nothing.

    ADDRESS is a broadcast, such as broadcast@news, or a pattern to tap, such as 'topic@logs.#'.
    """
    printer = Printer(**style)
    with connect(url) as client, client.listen(address, arguments) as listener:
        remark(f"Listening to {address!r}.")
        for message in listener.messages(limit=count, idle=idle):
            printer.print(message)


def _open(client: Client, name: str) -> Channel:
    try:
        return client.channel(name, create=False)
    except NotFound:
        channel = client.channel(name)
        # A reader may well start first, but a mistyped name should not wait in silence.
        remark(f"Created the channel {name!r}.")
        if "@" in name:
            remark("That is its whole name. To read from an address, see `redmq bind` and `redmq listen`.")
        return channel


@contextmanager
def _stopping_on_signals(channel: Channel) -> Iterator[None]:
    """Stop between messages. An exception could fall between a write and its ack, and the message would come twice."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        channel.stop()
        signal.alarm(GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda *_: sys.exit(128 + received[0]))
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    yield
    if received:
        signal.alarm(0)
        sys.exit(128 + received[0])
