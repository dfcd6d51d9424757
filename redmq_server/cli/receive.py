"""`redmq receive` and `redmq listen`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from redmq_client import Channel, Client, NotFound, Stream
from redmq_server.cli.messages import Printer
from redmq_server.cli.options import connect, pairs_option, seconds_option, url_option
from redmq_server.cli.streams import is_stream, start_option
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
@start_option
@click.option("--cursor", metavar="NAME", help="Keep the place in a stream under this name, and go on from it.")
@_reading_options
def receive_command(
    channel: str, start: Any, cursor: str | None, count: int | None, idle: float | None, url: str | None, **style: bool
) -> None:
    """Take messages from CHANNEL and print them.

    Each is acked only once it has been written out. If CHANNEL is a stream, it keeps them.
    """
    printer = Printer(**style)
    with connect(url) as client:
        as_stream = start is not None or cursor is not None or is_stream(client, channel)
        source = client.stream(channel, create=False) if as_stream else _open(client, channel)
        with _stopping_on_signals(source), source:
            if isinstance(source, Stream):
                for message in source.read("next" if start is None else start, cursor, count, idle):
                    printer.print(message, message.offset)
                    message.ack()
                return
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
def _stopping_on_signals(channel: Channel | Stream) -> Iterator[None]:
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
