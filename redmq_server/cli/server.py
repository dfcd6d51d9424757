"""Commands that act on a server on this machine rather than through a client."""

import sys
from pathlib import Path

import click

from redmq_server.cli.terminal import show


@click.command("serve", add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def serve_command(arguments: tuple[str, ...]) -> None:
    """Run the broker in the foreground."""
    from redmq_server.service.entry import run_in_foreground

    sys.exit(run_in_foreground(arguments))


@click.command("redis-url")
@click.option("--data-dir", type=click.Path(path_type=Path), help="As for `serve`.")
def redis_url_command(data_dir: Path | None) -> None:
    """Print the URL of the private Redis on this machine."""
    from redmq_server.service.data_folder import private_redis_url

    show(private_redis_url(data_dir))
