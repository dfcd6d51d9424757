"""Commands that act on a server on this machine rather than through a client."""

import sys

import click


@click.command("serve", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def serve_command(arguments: tuple[str, ...]) -> None:
    """Run the broker in the foreground."""
    from redmq_server.service import serve

    sys.exit(serve(arguments))
