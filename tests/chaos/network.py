"""Partitions, by nftables. Only for use inside the network namespace that sandbox.py makes."""

import contextlib
import subprocess

# A connection keeps the mark of the machine that opened it, so that a rule can drop its packets in both directions.
# They are dropped on arrival: a sender is told at once of a packet that is dropped on its way out.
TABLE = """
table ip chaos {
    chain leaving { type filter hook output priority 0; ct state new meta mark != 0 ct mark set meta mark; }
    chain arriving { type filter hook input priority 0; }
}
"""


def prepare():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    _nft(TABLE)


@contextlib.contextmanager
def partition(side, other_side):
    """No packet passes between the two lists of machines. A machine that is in neither reaches both."""
    rules = [
        f"add rule ip chaos arriving meta l4proto tcp ct mark {caller.number} ct original proto-dst {port} drop"
        for callers, called in [(side, other_side), (other_side, side)]
        for caller in callers
        for machine in called
        for port in machine.ports
    ]
    _nft("\n".join(rules))
    try:
        yield
    finally:
        _nft("flush chain ip chaos arriving")


def _nft(script):
    subprocess.run(["nft", "--file", "-"], input=script, text=True, check=True)
