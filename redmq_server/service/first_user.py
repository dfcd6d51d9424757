"""The first administrator, from RedMQ's options or from the variables of RabbitMQ's container image."""

import os
from pathlib import Path

import click

RABBITMQ_VARIABLES = ("RABBITMQ_DEFAULT_USER", "RABBITMQ_DEFAULT_PASS")


def find_administrator(name: str | None, password_file: Path | None) -> tuple[str, str] | None:
    # The password has no option of its own, because any local user can read a command line.
    password = os.environ.get("REDMQ_ADMIN_PASSWORD")
    if password_file:
        try:
            password = password_file.read_text("utf-8-sig").removesuffix("\n")
        except UnicodeDecodeError:
            raise click.UsageError(f"The password file {password_file} is not UTF-8 text.") from None
    if name and password:
        return name, password
    if name or password:
        raise click.UsageError(
            "A first administrator needs both a name (--admin-user) "
            "and a password ($REDMQ_ADMIN_PASSWORD or --admin-password-file)."
        )
    return _from_rabbitmq_variables()


def _from_rabbitmq_variables() -> tuple[str, str] | None:
    name, password = (os.environ.get(variable) for variable in RABBITMQ_VARIABLES)
    if name and password:
        return name, password
    if name or password:
        # RabbitMQ would fill in the other with "guest".
        raise click.UsageError(f"A first administrator needs both ${' and $'.join(RABBITMQ_VARIABLES)}.")
    return None
