"""Streams: the kind of queue that keeps what is read."""
