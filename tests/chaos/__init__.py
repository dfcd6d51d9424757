"""The fault harness: `python -m tests.chaos --help`. docs/guarantees.md describes the method."""
