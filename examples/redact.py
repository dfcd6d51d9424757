"""Give every binding the message, less the fields that its key lists.

redmq serve --plugins examples/redact.py
redmq bind billing redact@
redmq bind analytics redact@email,card
"""

from redmq_server import Reject, router


def without(value, fields):
    """At any depth."""
    if isinstance(value, dict):
        return {name: without(inner, fields) for name, inner in value.items() if name not in fields}
    return [without(inner, fields) for inner in value] if isinstance(value, list) else value


@router.route(pure=True, ignores_key=True)
class redact:
    def route(self, address, message):
        if not isinstance(message.body, dict):
            raise Reject("only a JSON object can be redacted")
        destinations = []
        for binding in self.router.bindings(address.exchange):
            fields = binding.key.replace(",", " ").split()
            copy = message.replace(body=without(message.body, fields)) if fields else message
            destinations.append(binding.destination.with_message(copy))
        return {address: destinations}
