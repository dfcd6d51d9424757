"""The broker as a running server: options, sockets, the private Redis, workers and logs."""

from collections.abc import Sequence


def serve(argv: Sequence[str]) -> int:
    """Run the server in the foreground until SIGTERM or SIGINT, and return the exit status."""
    # Imported late: `redmq redis-url` uses this package too, and should not load Twisted.
    from redmq_server.service.entry import run_in_foreground

    return run_in_foreground(argv)
