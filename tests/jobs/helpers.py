from tests.support.channels import listed


def send_groups(channel, *bodies, **options):
    """Each body's group is its first letter, unless that is a dash."""
    return [
        channel.send(body, channel.name, group=None if body[0] == "-" else body[0], **options).id for body in bodies
    ]


def receive_all(channel):
    """Every message that can be had now, by its body. None is settled."""
    channel.flush()
    return {message.body: message for message in iter(lambda: channel.receive(0), None)}


def drain(channel):
    """Ack messages one by one until none is left, and return their bodies."""
    done = []
    channel.flush()
    while message := channel.receive(0):
        done.append(message.body)
        message.ack()
        channel.flush()
    return done


def figures(client, name, *columns):
    row = listed(client, name)
    return tuple(row[column] for column in columns)


def keys_of(redis, name):
    """The kinds of key that a channel has in Redis."""
    return {key.split(b":")[1].decode() for key in redis.scan_iter(f"redmq:*:{{/:{name}}}*", 1000)}
