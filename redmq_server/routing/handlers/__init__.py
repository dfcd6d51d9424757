"""The built-in handlers. They are ordinary plugins, and get nothing from the broker that others do not."""

from redmq_server.routing.handlers import broadcast, channel, direct, fanout, hash, headers, topic  # noqa: A004

BUILT_IN = (channel.channel, broadcast.broadcast, direct.direct, fanout.fanout, topic.topic, headers.headers, hash.hash)
