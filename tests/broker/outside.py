"""Looking at a server as an AMQP program or a monitor does."""

import re
import urllib.error
import urllib.request

import pika


def amqp(server):
    return pika.BlockingConnection(pika.URLParameters(server.amqp_url))


def readiness(server):
    try:
        with urllib.request.urlopen(f"{server.http_url}/readyz", timeout=30) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def metric(server, word, login=("guest", "guest")):
    """The total of the counters that have `word` in their names."""
    passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
    passwords.add_password(None, server.http_url, *login, is_authenticated=True)
    opener = urllib.request.build_opener(urllib.request.HTTPBasicAuthHandler(passwords))
    with opener.open(f"{server.http_url}/metrics", timeout=30) as response:
        return sum(map(float, re.findall(rf"(?m)^\w*{word}\w*_total\S* (\S+)$", response.read().decode())))
