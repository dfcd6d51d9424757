"""`redmq import` and `redmq export`, in the format of RabbitMQ's definitions files."""

import os
from pathlib import Path
from typing import IO, Any

import click
import msgspec

from redmq_client import Conflict, Invalid
from redmq_server.cli.costs import describe
from redmq_server.cli.options import administer, json_option, url_option
from redmq_server.cli.terminal import escape, remark, show, show_json


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Check the file and say what would change, but change nothing.")
@json_option
@url_option
def import_command(file: IO[bytes], dry_run: bool, as_json: bool, url: str | None) -> None:
    """Apply a RabbitMQ definitions file.

    If any entry is wrong, nothing is applied. FILE may be - for standard input.
    """
    from redmq_server.protocols.rabbitmq import MAX_FILE_BYTES

    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise click.ClickException(f"the file is longer than the limit of {MAX_FILE_BYTES:,} bytes")
    with administer(url) as client:
        try:
            report = client.import_definitions(data, dry_run)
        except (Invalid, Conflict) as error:
            # It names each wrong entry on a line of its own.
            raise click.ClickException("\n".join(map(escape, str(error).split("\n")))) from None
    if as_json:
        show_json(report)
    else:
        show_report(report)


@click.command("export")
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--vhost", metavar="NAME", help="Only this virtual host, and no users.")
@url_option
def export_command(file: Path | None, vhost: str | None, url: str | None) -> None:
    """Write the definitions to FILE or standard output."""
    with administer(url) as client:
        definitions = client.export_definitions(vhost)
    if file is None or str(file) == "-":
        show_json(definitions)
        return
    # It holds password hashes, so a new file is its owner's alone.
    with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
        output.write(msgspec.json.format(msgspec.json.encode(definitions)) + b"\n")
    remark(f"Wrote {file}.")


def show_report(report: dict[str, Any]) -> None:
    created, updated = ("Would create", "Would update") if report["dry_run"] else ("Created", "Updated")
    show(f"{created}: {_tally(report['created']) or 'nothing'}")
    if report["unchanged"]:
        show(f"Unchanged: {_tally(report['unchanged'])}")
    show(*(f"{updated}: {entry}" for entry in report["updated"]))
    show(*(f"Skipped: {skip['entry']}: {skip['reason']}" for skip in report["skipped"]))
    for vhost, cost in report.get("costs", {}).items():
        show(f"In virtual host {vhost!r}:", *(f"  {line}" for line in describe(cost)))


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{kind} {count:,}" for kind, count in counts.items())
