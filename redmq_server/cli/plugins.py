"""`redmq reload`."""

from typing import Any

import click

from redmq_client.protocol.wording import counted
from redmq_server.cli.options import administer, json_option, url_option
from redmq_server.cli.terminal import show, show_json


@click.command("reload")
@json_option
@url_option
def reload_command(as_json: bool, url: str | None) -> None:
    """Have every broker load its plugins again.

    No connection drops. A broker that cannot load or start the new code goes on with the old.
    """
    with administer(url) as client:
        reports = client.reload()
    if as_json:
        show_json(reports)
    else:
        for report in reports:
            show(*f"{report['host']}:{report['pid']}: {_outcome(report)}".split("\n"))
    if failed := sum(bool(report["error"]) for report in reports):
        raise click.ClickException(f"the reload failed on {failed} of {counted(len(reports), 'broker')}")


def _outcome(report: dict[str, Any]) -> str:
    if report["error"]:
        return f"failed: {report['error']}"
    changes = [f"{kind} {', '.join(report[kind])}" for kind in ("added", "changed", "removed") if report[kind]]
    return "; ".join(changes) or "nothing has changed"
