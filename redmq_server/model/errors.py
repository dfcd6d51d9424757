"""Errors that only the server raises. Those that reach clients are in `redmq_client.protocol.errors`."""


class StartupError(Exception):
    """The server cannot start. The text names the cause and the cure, and is shown with no traceback."""
