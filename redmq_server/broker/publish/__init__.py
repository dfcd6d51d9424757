"""From a batch of sends to the appends of a commit: validating, routing, waiting in order, and outcomes."""
