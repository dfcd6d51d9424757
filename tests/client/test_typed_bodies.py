import math
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pydantic
import pytest

from redmq_client import Invalid
from tests.support.channels import ready, wait_for_messages

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@dataclass
class Data:
    total: Decimal
    placed: datetime
    weight: float | None = None


class Struct(msgspec.Struct):
    total: Decimal
    placed: datetime
    weight: float | None = None


class Model(pydantic.BaseModel):
    total: Decimal
    placed: datetime
    weight: float | None = None


class Aliased(pydantic.BaseModel, extra="forbid"):
    order_id: int = pydantic.Field(alias="orderId")

    @pydantic.computed_field
    def label(self) -> str:
        return f"#{self.order_id}"


@dataclass
class Mixed:
    orders: list[Aliased]


class Opaque:
    pass


@dataclass
class HoldsOpaque:
    parts: list[Opaque]


kinds = pytest.mark.parametrize("kind", [Data, Struct, Model])


@kinds
def test_a_model_travels_as_json_and_is_decoded_again(client, name, kind):
    order = kind(total=Decimal("9.90"), placed=NOON)
    client.send(order, name)
    client.send_many([([order, order], name)])
    one, two = client.peek(name)
    assert one.body == {"total": "9.90", "placed": "2030-01-01T12:00:00Z", "weight": None}
    assert one.decode(kind) == order
    assert two.decode(list[kind]) == [order, order]
    with pytest.raises(Invalid, match=f"does not fit {kind.__name__}"):
        two.decode(kind)


@kinds
def test_a_number_that_json_lacks_is_refused_rather_than_sent_as_null(other, name, kind):
    with pytest.raises(Invalid, match="NaN"):
        other.send(kind(total=Decimal(1), placed=NOON, weight=math.inf), name)


def test_a_secret_is_refused_rather_than_sent_masked_unless_its_model_reveals_it(other, name):
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    class Revealed(Login):
        @pydantic.field_serializer("password", when_used="json")
        def reveal(self, password):
            return password.get_secret_value()

    for body in Login(password="s3cret"), {"logins": [Login(password="s3cret")]}:
        with pytest.raises(Invalid, match="secret"):
            other.send(body, name)
    other.send(Revealed(password="s3cret"), name)
    assert [each.body for each in other.peek(name)] == [{"password": "s3cret"}]


def test_aliases_and_computed_fields_survive_the_trip_inside_another_model(other, name):
    other.send(mixed := Mixed([Aliased(orderId=7)]), name)
    assert other.peek(name)[0].decode(Mixed) == mixed


def test_json_that_was_sent_as_bytes_is_decoded_and_text_stays_text(other, name):
    other.send_many([(b'{"orderId": 1}', name), ("plain", name)])
    first, second = other.peek(name)
    assert first.decode(Aliased).order_id == 1
    assert (second.decode(str), second.decode(bytes)) == ("plain", b"plain")


@kinds
def test_a_body_that_does_not_fit_is_a_dead_letter_at_once(client, name, kind):
    seen = []
    with client.channel(name) as channel:
        channel.send({"total": "1"}, name)
        channel.send(b"\xff", name)
        channel.send(b'{"total": "2", "placed": "2030-01-01T12:00:00Z"}', name)
        channel.consume(lambda message: (seen.append(message.body), channel.stop()), type=kind)
    assert seen == [kind(total=Decimal(2), placed=NOON)]
    missing, garbage = wait_for_messages(client, f"{name}.dead", 2)
    assert (missing.death.reason, missing.death.attempts) == ("rejected", 1)
    assert "placed" in missing.death.error
    assert "does not fit" in garbage.death.error


@pytest.mark.parametrize("kind", [Opaque, HoldsOpaque, "Data"])
def test_a_type_that_nothing_can_build_is_refused_before_any_message_is_taken(client, name, kind):
    with client.channel(name) as channel:
        channel.send({"parts": [1]}, name)
        with pytest.raises(Invalid, match="cannot be decoded"):
            channel.consume(print, type=kind)
    assert ready(client, name) == 1


def test_neither_pydantic_nor_opentelemetry_is_imported(spawn):
    process = spawn("""
        from dataclasses import make_dataclass
        Order = make_dataclass("Order", [("n", int)])
        with Client() as client, client.channel(NAME) as channel:
            channel.send(Order(1), NAME)
            channel.consume(lambda message: (print(message.body), channel.stop()), type=Order)
        print([name for name in sys.modules if name.startswith(("pydantic", "opentelemetry"))])
    """)
    assert process.communicate()[0] == "Order(n=1)\n[]\n"
