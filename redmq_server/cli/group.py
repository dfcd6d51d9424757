"""The command group. It imports only the command that is run, so that each starts quickly."""

import difflib
import importlib
import os
import signal
import sys
from typing import Any

import click

from redmq_server.cli.terminal import escape

# Each command, and the module of this package that defines it as `<name>_command`.
MODULES = {
    "demo": "demo",
    "serve": "server",
    "send": "send",
    "receive": "receive",
    "listen": "receive",
    "worker": "worker",
    "declare": "declare",
    "bind": "declare",
    "unbind": "declare",
    "purge": "declare",
    "delete": "declare",
    "channels": "listings",
    "exchanges": "listings",
    "bindings": "listings",
    "handlers": "listings",
    "reload": "plugins",
    "cursors": "streams",
    "explain": "explain",
    "peek": "browse",
    "replay": "browse",
    "pause": "jobs",
    "resume": "jobs",
    "cancel": "jobs",
    "schedule": "jobs",
    "unschedule": "jobs",
    "schedules": "listings",
    "import": "definitions",
    "export": "definitions",
    "backup": "backup",
    "restore": "backup",
    "abandon-segment": "backup",
    "migrate": "migrate",
    "user": "access",
    "vhost": "access",
    "policy": "policies",
    "limit": "policies",
    "call": "call",
    "bench": "bench",
    "redis-url": "server",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            if not ctx.resilient_parsing and (near := difflib.get_close_matches(cmd_name, MODULES, 1)):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {near[0]!r}?")
            return None
        module = importlib.import_module(f"{__package__}.{MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """End with one line for any error that is not a fault in RedMQ, and with a shell's status for a signal."""
        from redmq_client.protocol.errors import RedMQError
        from redmq_server.model.errors import StartupError

        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            text = " ".join(error.format_message().split())
            raise click.UsageError(escape(f"{text} (see `{(error.ctx or ctx).command_path} --help`)")) from None
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            sys.exit(128 + signal.SIGPIPE)
        except (RedMQError, StartupError, OSError) as error:
            raise click.ClickException(escape(str(error))) from None


@click.group("redmq", cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="redmq")
@click.option("--url", metavar="URL", help="The broker, for the command that follows.")
def main(url: str | None) -> None:
    """RedMQ routes messages on Redis. Start with `redmq demo`, then `redmq serve`."""
    # A standard stream that the caller closed would lend its number to the broker's socket. Opened the wrong way
    # round, the null device holds the number and still fails on use.
    for stream, mode in (sys.stdin, os.O_WRONLY), (sys.stdout, os.O_RDONLY):
        if stream is None:
            os.open(os.devnull, mode)
