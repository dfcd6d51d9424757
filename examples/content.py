"""An exchange type that routes by what a JSON body holds. A binding's key is a test, such as `total >= 100`.

redmq serve --plugins examples/content.py
redmq bind review 'content@total >= 100'
"""

import json
import operator
import re
from functools import lru_cache

from redmq_server import router

OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
TEST = re.compile(rf"(\w+) *({'|'.join(OPERATORS)}) *(.+)")


@lru_cache(maxsize=10_000)
def parse(key):
    match = TEST.fullmatch(key)
    if not match:
        raise ValueError("the key must be a field, an operator and a JSON value, such as: total >= 100")
    return match[1], OPERATORS[match[2]], json.loads(match[3])


def fault(key, body):
    """Why the body fails the test, or None if it passes."""
    field, compare, wanted = parse(key)
    if not isinstance(body, dict) or field not in body:
        return f"the body has no field `{field}`"
    try:
        return None if compare(body[field], wanted) else f"`{field}` is {body[field]!r}"
    except TypeError:
        return f"`{field}` is {body[field]!r}, which cannot be compared with {wanted!r}"


@router.route(pure=True, ignores_key=True)
class content:
    def check_binding(self, binding):
        parse(binding.key)

    def route(self, address, message):
        bindings = self.router.bindings(address.exchange)
        return {address: [binding.destination for binding in bindings if not fault(binding.key, message.body)]}

    def explain(self, address, message):
        for binding in self.router.bindings(address.exchange):
            if reason := fault(binding.key, message.body):
                yield binding, reason
