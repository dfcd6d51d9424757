"""`python -m redmq_server` is the `redmq` command."""

from redmq_server.cli import main

main(prog_name="redmq")
