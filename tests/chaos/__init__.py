"""The fault harness: `python -m tests.chaos --help`. docs/fault-harness.md describes the method."""
