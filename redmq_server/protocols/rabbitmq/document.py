"""JSON as people save it, read strictly enough that no part of it is lost without a word."""

import json
from collections import Counter
from typing import Any

from redmq_client.protocol.errors import Invalid

# Room for about 300,000 bindings.
MAX_FILE_BYTES = 64 * 2**20


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {name!r:.80} twice")
    return fields


def _finite(text: str) -> float:
    number = float(text)
    if number - number != 0:
        raise ValueError(f"{text:.40} is not a finite number")
    return number


def read_object(data: bytes, what: str) -> dict[str, Any]:
    """The JSON object in `data`, which errors call `what`."""
    try:
        document = json.loads(data, object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{what} is not valid {error.encoding.upper()} at line {line}; save it as UTF-8") from None
    except RecursionError:
        raise Invalid(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise Invalid(f"{what} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise Invalid(f"{what} must be a JSON object")
    return document
