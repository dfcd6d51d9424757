"""The plugin that the brokers run, and that the harness edits under them."""

HANDLER = """
import version_beside

from redmq_server import router

VERSION = {version}


@router.route
class stamping:
    def __init__(self):
        # Its own copy, so that it routes nothing unless the bindings are replayed to it.
        self._bindings = []

    def binding_added(self, binding):
        self._bindings = [*self._bindings, binding]

    def route(self, address, message):
        changed = message.replace(body=message.body + VERSION.to_bytes(4) + version_beside.VERSION.to_bytes(4))
        places = [each.destination.with_message(changed) if each.key else each.destination for each in self._bindings]
        return {{address: places}}
"""


class Plugin:
    """A handler and a module beside it, each with its version. The changed copies of a message carry both."""

    def __init__(self, folder):
        folder.mkdir()
        self.path, self.version = folder / "stamping.py", 0
        self.edit()

    def edit(self):
        self.version += 1
        self.path.with_name("version_beside.py").write_text(f"VERSION = {self.version}\n")
        self.path.write_text(HANDLER.format(version=self.version))

    def spoil(self):
        self.path.write_text(HANDLER.format(version="= 0"))
