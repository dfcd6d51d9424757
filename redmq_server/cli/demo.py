"""`redmq demo`. Every line that it prints about a message is what a real broker did with it."""

import inspect
import sys
import textwrap
import time
from collections.abc import Sequence
from typing import Any

import click

from redmq_client import Client, Unroutable
from redmq_server.cli.options import spell_pairs

PAUSE_SECONDS = 0.25

# A channel, an address and arguments; and a body, an address and headers.
Binding = tuple[str, str, dict[str, Any]]
Sending = tuple[Any, str, dict[str, Any]]

SCENES: list[tuple[str, str, list[Binding], list[Sending]]] = [
    ("channel", "a durable mailbox, made on first use", [], [("hello", "inbox", {})]),
    (
        "direct",
        "every binding whose key equals the message's",
        [("pager", "direct@error", {}), ("archive", "direct@error", {}), ("archive", "direct@info", {})],
        [("disk full", "direct@error", {}), ("started", "direct@info", {})],
    ),
    (
        "fanout",
        "every binding",
        [("billing", "fanout@", {}), ("shipping", "fanout@", {})],
        [("order 17 paid", "fanout@", {})],
    ),
    (
        "topic",
        "patterns, in which * is one word and # is any number",
        [("orange", "topic@*.orange.*", {}), ("lazy", "topic@lazy.#", {})],
        [
            ("fox", "topic@quick.orange.fox", {}),
            ("cat", "topic@lazy.orange.cat", {}),
            ("owl", "topic@wise.Orange.owl", {}),
        ],
    ),
    (
        "headers",
        "every binding whose arguments match the headers",
        [("printer", "headers@", {"format": "pdf"}), ("urgent", "headers@", {"priority": 1})],
        [("invoice", "headers@", {"format": "pdf"}), ("summons", "headers@", {"format": "pdf", "priority": 1})],
    ),
    (
        "hash",
        "one binding, and always the same one for a key",
        [("worker-1", "hash@1", {}), ("worker-2", "hash@1", {})],
        [(event, f"hash@{user}", {}) for event in ("login", "logout") for user in ("ann", "bob", "eve")],
    ),
]


@click.command("demo")
def demo_command() -> None:
    """Watch each handler route, on a throwaway broker."""
    from redmq_server import Address, Channel, Message, router
    from redmq_server.testing import InMemoryBroker

    @router.route
    class orders:
        def route(self, address: Address, message: Message) -> dict[Address, list[Channel]]:
            name = "review" if message.body["total"] > 1000 else f"orders.{address.key}"
            return {address: [Channel(name)]}

    with InMemoryBroker(plugins=[orders]) as broker, broker.client() as client:
        _say(f"A throwaway broker is running in memory at {broker.url}.")
        for handler, summary, bindings, sendings in SCENES:
            _heading(handler, summary)
            _play(client, bindings, sendings)

        _heading("broadcast", "everyone who is listening now; nothing is stored")
        with client.listen("broadcast@news") as first, client.listen("broadcast@news") as second:
            client.send("we are live", "broadcast@news")
            heard = [listener for listener in (first, second) if listener.receive(timeout=10)]
        _show_send(("we are live", "broadcast@news", {}), click.style(f"{len(heard)} listeners", fg="green"))

        _heading("orders", "a plugin of your own. This is all of it:")
        _say(textwrap.indent(textwrap.dedent(inspect.getsource(orders)), "    "))
        _play(client, [], [({"total": 40}, "orders@eu", {}), ({"total": 2500}, "orders@eu", {})])
    _say("\nNext: run `redmq serve`, and in another terminal `redmq send inbox hello` and `redmq receive inbox`.")


def _play(client: Client, bindings: Sequence[Binding], sendings: Sequence[Sending]) -> None:
    for channel, address, arguments in bindings:
        client.bind(address, arguments, channel=channel)
        _say(click.style(f"  bind {channel} to {address} {spell_pairs(arguments)}".rstrip(), dim=True))
    for sending in sendings:
        body, address, headers = sending
        try:
            client.send(body, address, headers=headers)
        except Unroutable as error:
            _show_send(sending, click.style(str(error), fg="yellow"))
        else:
            _show_send(sending, click.style(", ".join(_collect(client)), fg="green"))


def _collect(client: Client) -> list[str]:
    """Take the message from every channel that has it, and return their names."""
    names = []
    for listing in client.channels():
        with client.channel(listing["name"]) as channel:
            if message := channel.receive(timeout=0):
                message.ack()
                names.append(channel.name)
    return sorted(names)


def _show_send(sending: Sending, result: str) -> None:
    body, address, headers = sending
    action = f"send {body!r} to {address} {spell_pairs(headers)}"
    _say(f"  {action:50} -> {result}")


def _heading(handler: str, summary: str) -> None:
    _say(f"\n{click.style(handler, bold=True)}: {summary}")


def _say(text: str) -> None:
    click.echo(text)
    if sys.stdout.isatty():
        time.sleep(PAUSE_SECONDS)
