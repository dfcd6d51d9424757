"""The command group. It imports only the command that is run, so that each starts quickly."""

import importlib

import click

# Each command, and the module of this package that defines it as `<name>_command`.
MODULES = {
    "serve": "server",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = importlib.import_module(f"{__package__}.{MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command


@click.group("redmq", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="redmq")
def main() -> None:
    """RedMQ routes messages on Redis. Start with `redmq demo`, then `redmq serve`."""
