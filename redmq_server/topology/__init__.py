"""The topology: what exists in each virtual host, and the rules for changing it."""
