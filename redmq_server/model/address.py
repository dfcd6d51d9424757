"""An address, as a handler sees it."""

from typing import Self

from redmq_client.protocol.names import join_address, split_address


class Address(str):
    """The text `exchange@key`, with its parts. Make one from text or from an `(exchange, key)` pair."""

    __slots__ = ("exchange", "key", "vhost")

    exchange: str
    key: str
    vhost: str

    def __new__(cls, address: str | tuple[str, str], vhost: str = "/") -> Self:
        exchange, key = (address.exchange, address.key) if isinstance(address, Address) else split_address(address)
        self = super().__new__(cls, join_address(exchange, key))
        self.exchange = exchange
        self.key = key
        self.vhost = vhost
        return self
