"""Which of RabbitMQ's queue types a declare makes, when it names none."""

from msgspec.structs import replace

from redmq_server.model.arguments import channel_type
from redmq_server.model.records import ChannelRecord, Declared, VhostRecord

TYPE_ARGUMENT = "x-queue-type"


def with_default_type(declared: Declared, vhost: VhostRecord, existing: ChannelRecord | None) -> Declared:
    """A queue that is transient or auto-delete can only be classic.

    One that was declared with no type before the default changed stays classic, so that its programs go on working.
    """
    if vhost.default_queue_type == "classic" or TYPE_ARGUMENT in declared.arguments:
        return declared
    if declared.auto_delete or not declared.durable or (existing and channel_type(existing) == "classic"):
        return declared
    return replace(declared, arguments=declared.arguments | {TYPE_ARGUMENT: vhost.default_queue_type})
