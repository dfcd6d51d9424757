"""The broker's limits. Each is an option of the server."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 16 * 2**20
    max_header_bytes: int = 128 * 2**10
    max_header_depth: int = 32
    max_connections: int = 10_000
    max_amqp_channels: int = 2047
    # What a connection may send, and how long it may take, before it has logged in.
    max_login_bytes: int = 16 * 2**10
    login_seconds: float = 10.0
    # Messages that one reader may hold unsettled.
    max_in_flight: int = 65_535
    # Readers and listeners on one connection.
    max_readers: int = 10_000
    # Exchanges that one message may cross in a row.
    max_hops: int = 32
    route_seconds: float = 5.0
    # How long a request waits while Redis is full or away.
    wait_seconds: float = 5.0
    # How long a broker may be silent before others return the messages that it holds.
    lease_seconds: float = 8.0
