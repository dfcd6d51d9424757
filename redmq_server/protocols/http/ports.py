"""The ports that a broker listens on, as RabbitMQ's API names them."""

from datetime import datetime
from typing import NamedTuple

# By front end: without TLS, and with it.
PROTOCOLS = {"native": ("redmq", "redmq/ssl"), "amqp": ("amqp", "amqp/ssl"), "http": ("http", "https")}


class Port(NamedTuple):
    front_end: str
    address: str
    number: int
    # The chain that it serves, in PEM, if it has TLS.
    certificates: bytes | None

    @property
    def protocol(self) -> str:
        return PROTOCOLS[self.front_end][self.certificates is not None]

    def expiry(self) -> datetime | None:
        """When the first of its certificates expires."""
        if self.certificates is None:
            return None
        from cryptography import x509

        return min(each.not_valid_after_utc for each in x509.load_pem_x509_certificates(self.certificates))
