"""The archive: sealed segments in a folder or in object storage, of which Redis keeps the index."""

from redmq_server.store.archive.archive import Archive
from redmq_server.store.archive.errors import ArchiveError, BadSegment
from redmq_server.store.archive.opening import open_storage
from redmq_server.store.archive.storage import Folder, Storage

__all__ = ["Archive", "ArchiveError", "BadSegment", "Folder", "Storage", "open_storage"]
