"""RedMQ beside other brokers, on the same work. See docs/benchmarks.md."""
