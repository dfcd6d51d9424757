def listed(client, name):
    """The channel's row in the listing, or None."""
    return next((row for row in client.channels() if row["name"] == name), None)


def counts(client, name):
    row = listed(client, name)
    return row["ready"], row["in_flight"]


def fill(client, name, count):
    client.send_many((number, name) for number in range(count))


def waiting(client, name):
    """The bodies that wait on a channel, in order."""
    bodies = []
    while page := client.peek(name, len(bodies), 1000):
        bodies += [message.body for message in page]
    return bodies
