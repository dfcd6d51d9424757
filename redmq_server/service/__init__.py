"""The broker as a running server: options, sockets, the private Redis, workers and logs."""
