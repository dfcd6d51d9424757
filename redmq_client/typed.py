"""Typed bodies: dataclasses, msgspec structs and pydantic models, as JSON.

A pydantic model is known by its methods, so pydantic is never imported.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from redmq_client.protocol.envelope import Content
from redmq_client.protocol.errors import Invalid

Decode = Callable[[Content], Any]

# What pydantic writes in place of a secret.
_MASK = b'"**********"'


def is_model(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, msgspec.Struct) or hasattr(kind, "__dataclass_fields__") or _is_pydantic(kind)


def encode_model(model: Any) -> bytes:
    """Raises `TypeError` or `ValueError`, as the encoders do."""
    data = _encode(_dump(model) if _is_pydantic(type(model)) else model)
    # Both libraries write null for a number that JSON does not have.
    if b"null" in data and any(isinstance(each, float) and not math.isfinite(each) for each in _leaves(model)):
        raise ValueError("it holds NaN or an infinity")
    if _MASK in data and any(hasattr(each, "get_secret_value") for each in _leaves(model)):
        raise ValueError("it holds a pydantic secret, which would arrive as stars; give that field a serializer")
    return data


def without_models(value: Any) -> Any:
    """The value, with each model in its lists and dicts as the JSON value that it travels as."""
    if isinstance(value, list):
        return [without_models(each) for each in value]
    if isinstance(value, dict):
        return {key: without_models(each) for key, each in value.items()}
    return msgspec.json.decode(encode_model(value)) if is_model(value) else value


def decoder(kind: Any) -> Decode:
    """What reads bodies as `kind`, and raises `Invalid` for one that does not fit."""
    try:
        return _decoder(kind)
    except (TypeError, NameError) as error:
        raise Invalid(f"a body cannot be decoded as {_name(kind)}: {error}") from None


@functools.lru_cache(256)
def _decoder(kind: Any) -> Decode:
    parse: Callable[[bytes], Any]
    if _is_pydantic(kind):
        parse = functools.partial(_validate, kind)
    else:
        _check_parts(msgspec.inspect.type_info(kind), set())
        parse = msgspec.json.Decoder(kind, dec_hook=lambda part, value: _validate(part, _encode(value))).decode

    def decode(content: Content) -> Any:
        try:
            if kind is bytes:
                return content.body
            return content.body.decode() if kind is str and content.kind != "json" else parse(content.body)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"the body does not fit {_name(kind)}: {error}") from None

    return decode


def _check_parts(part: Any, seen: set[int]) -> None:
    """Otherwise a class that nothing can build would be found out by each message in turn, as a dead letter."""
    if id(part) in seen:
        return
    seen.add(id(part))
    if isinstance(part, msgspec.inspect.CustomType) and not _is_pydantic(part.cls):
        raise TypeError(f"{_name(part.cls)} is no dataclass, msgspec struct, pydantic model or JSON type")
    if isinstance(part, msgspec.inspect.Type | msgspec.inspect.Field):
        for inner in msgspec.structs.astuple(part):
            for each in inner if isinstance(inner, tuple) else (inner,):
                _check_parts(each, seen)


def _is_pydantic(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__")


def _validate(kind: Any, data: bytes) -> Any:
    return kind.__pydantic_validator__.validate_json(data)


def _dump(model: Any) -> msgspec.Raw:
    if not _is_pydantic(type(model)):
        raise TypeError(f"a {type(model).__name__} is not supported")
    # As its validator reads it: under its aliases, and with no computed fields.
    return msgspec.Raw(model.__pydantic_serializer__.to_json(model, by_alias=True, round_trip=True))


def _leaves(value: Any) -> Iterator[Any]:
    if _is_pydantic(type(value)):
        value = value.__pydantic_serializer__.to_python(value, round_trip=True)
    elif isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    elif is_model(value):
        value = [getattr(value, name, None) for name in value.__dataclass_fields__]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def _name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else f"{kind!r:.100}"


_encode = msgspec.json.Encoder(enc_hook=_dump).encode
