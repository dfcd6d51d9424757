"""Refuse an order that does not fit its schema, and give the rest to every binding.

redmq serve --plugins examples/validate.py
redmq bind billing orders@
redmq send orders@ --json '{"id": "A-1", "total": -5, "email": "ann@example.com"}'
"""

from typing import Annotated

import msgspec

from redmq_server import Reject, router


class Order(msgspec.Struct):
    id: str
    total: Annotated[float, msgspec.Meta(gt=0)]
    email: Annotated[str, msgspec.Meta(pattern="@")]


@router.route(pure=True, ignores_key=True)
class orders:
    def route(self, address, message):
        try:
            msgspec.convert(message.body, Order)
        except msgspec.ValidationError as error:
            raise Reject(f"this is not an order: {error}") from None
        return {address: [binding.destination for binding in self.router.bindings(address.exchange)]}
