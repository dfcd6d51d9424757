"""Small ways to see what a channel holds."""

from tests.support.wait import wait_until


def counts(client, name):
    """The channel's row of the listing, or None."""
    return next((row for row in client.channels() if row["name"] == name), None)


def waiting(client, name):
    """Every message in the channel, without taking any."""
    found = []
    while counts(client, name) and (page := client.peek(name, len(found), 500)):
        found += page
    return found


def bodies(messages):
    return [message.body for message in messages]


def wait_for_messages(client, name, count):
    wait_until(lambda: len(waiting(client, name)) >= count)
    return waiting(client, name)


def take(channel, count):
    """Receive and ack exactly `count` messages."""
    taken = []
    for message in channel.messages(limit=count, idle=30):
        taken.append(message)
        message.ack()
    assert len(taken) == count
    return taken


def fill(channel, items):
    channel.send_many((item, channel.name) for item in items)
