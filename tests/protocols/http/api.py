"""A small client for the HTTP API."""

import base64
import http.client
import json
from typing import NamedTuple
from urllib.parse import quote

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


def basic(user="guest", password="guest"):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def escape(name):
    return quote(name, safe="")


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body) if self.body else None

    @property
    def reason(self):
        return self.json["reason"]


class Api:
    """`~` in a path stands for `vhost`. The verbs insist on success and return the JSON; `request` does neither."""

    def __init__(self, server, vhost="/", user="guest", password="guest"):
        self.server, self.vhost, self.user, self.password = server, vhost, user, password
        self.url = f"redmq://{escape(user)}:{escape(password)}@127.0.0.1:{server.port}/{escape(vhost)}"
        self.amqp_url = f"amqp://{escape(user)}:{escape(password)}@127.0.0.1:{server.amqp_port}/{escape(vhost)}"

    def request(self, method, path, body=None, **headers):
        """A header's underscores become hyphens, and None leaves it out."""
        headers = {"Authorization": basic(self.user, self.password), "Content_Type": "application/json"} | headers
        headers = {name.replace("_", "-"): value for name, value in headers.items() if value is not None}
        path = (path if path.startswith("/") else f"/api/{path}").replace("/~", f"/{escape(self.vhost)}", 1)
        connection = http.client.HTTPConnection("127.0.0.1", self.server.http_port, timeout=150)
        try:
            connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body), headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def _succeed(self, method, path, body=None):
        answer = self.request(method, path, body)
        assert answer.status < 300, (method, path, answer.status, answer.body)
        return answer.json

    def get(self, path):
        return self._succeed("GET", path)

    def put(self, path, **body):
        return self._succeed("PUT", path, body)

    def post(self, path, **body):
        return self._succeed("POST", path, body)

    def delete(self, path):
        return self._succeed("DELETE", path)

    def names(self, path):
        return [row["name"] for row in self.get(path)]

    def publish(self, exchange, key, payload="", **properties):
        return self.post(
            f"exchanges/~/{escape(exchange)}/publish", routing_key=key, payload=payload, properties=properties
        )

    def load(self, **sections):
        """Import definitions into the virtual host."""
        return self.post("definitions/~", **sections)

    def new_vhost(self, name):
        self.put(f"vhosts/{escape(name)}")
        return Api(self.server, name, self.user, self.password)

    def new_user(self, name, tags="", **patterns):
        self.put(f"users/{escape(name)}", password="sécret", tags=tags, redmq={"native": True})
        if patterns:
            self.put(f"permissions/~/{escape(name)}", **dict.fromkeys(EVERYTHING, "") | patterns)
        return Api(self.server, self.vhost, name, "sécret")
