"""The group of brokers that share one Redis: their leases, and how they talk to each other."""
