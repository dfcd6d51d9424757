"""The queues that commits act on, and their readers. A queue is a channel, or the broadcasts."""
