"""What can be wrong with the archive. A client that is affected hears `Unavailable`."""

from redmq_client.protocol.errors import Unavailable


class ArchiveError(Unavailable):
    """It is full, away or not the group's."""


class WrongArchive(ArchiveError):
    """It answers, and is not the one that the group uses."""


class BadSegment(ArchiveError):
    """The archive answers, but a segment is missing from it or damaged."""
