"""Small ways to fill a channel and to see what it holds."""

from tests.support.wait import wait_until


def listed(client, name):
    """The channel's row in the listing, or None."""
    return next((row for row in client.channels() if row["name"] == name), None)


def counts(client, name):
    row = listed(client, name)
    return row["ready"], row["in_flight"]


def fill(client, name, count):
    client.send_many((number, name) for number in range(count))


def put(channel, items):
    channel.send_many((item, channel.name) for item in items)


def browse(client, name):
    """Every message that waits on a channel, in order. A missing channel has none."""
    found, exists = [], listed(client, name)
    while exists and (page := client.peek(name, len(found), 500)):
        found += page
    return found


def bodies(messages):
    return [message.body for message in messages]


def waiting(client, name):
    return bodies(browse(client, name))


def wait_for_messages(client, name, count):
    wait_until(lambda: len(browse(client, name)) >= count)
    return browse(client, name)


def take(channel, count):
    """Receive and ack exactly `count` messages."""
    taken = []
    for message in channel.messages(limit=count, idle=30):
        taken.append(message)
        message.ack()
    assert len(taken) == count
    return taken


def ready(client, name):
    """How many messages wait on a channel. A missing channel has none."""
    return (listed(client, name) or {"ready": 0})["ready"]


def reject_all(channel, count):
    for message in channel.messages(limit=count, idle=30):
        message.reject("no good")
