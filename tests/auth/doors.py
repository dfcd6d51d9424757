"""The same operations through each front end. A refusal is `AccessDenied` from all of them."""

import base64
import contextlib
import json
import urllib.error
import urllib.request
from typing import Any, NamedTuple
from urllib.parse import quote

import pika
import redis

from redmq_client import AccessDenied, Client


class Login(NamedTuple):
    server: Any
    user: str
    password: str
    vhost: str

    def client(self):
        user, password, vhost = (quote(word, safe="") for word in self[1:])
        return Client(f"redmq://{user}:{password}@127.0.0.1:{self.server.port}/{vhost}")

    def amqp(self):
        credentials = pika.PlainCredentials(self.user, self.password)
        return pika.BlockingConnection(
            pika.ConnectionParameters("127.0.0.1", self.server.amqp_port, self.vhost, credentials)
        )

    def http(self, method, path, body=None):
        secret = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        request = urllib.request.Request(
            f"{self.server.http_url}/api/{path.replace('VHOST', quote(self.vhost, safe=''))}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Basic {secret}", "Content-Type": "application/json"},
            method=method,
        )
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            with error:
                # A binding that the user may not see is not found.
                refused = error.code in (401, 403) or (error.code == 404 and path.startswith("bindings/"))
                raise (AccessDenied(error.read()) if refused else error) from None


def native(login, action):
    with login.client() as client:
        action(client)


def amqp(login, action):
    try:
        with login.amqp() as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            action(channel)
    except pika.exceptions.ChannelClosedByBroker as error:
        raise (AccessDenied(error.reply_text) if error.reply_code == 403 else error) from None


def http(login, request):
    login.http(*request)


def resp(login, command):
    with contextlib.closing(redis.Redis("127.0.0.1", login.server.port, single_connection_client=True)) as plain:
        try:
            plain.execute_command("AUTH", login.user, login.password)
            plain.execute_command("VHOST", login.vhost)
            plain.execute_command(*command)
        except redis.ResponseError as error:
            raise (AccessDenied(str(error)) if "DENIED" in f"{error} {error.status_code}" else error) from None


DOORS = {"native": native, "amqp": amqp, "http": http, "resp": resp}
