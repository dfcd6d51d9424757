"""From the text of `--archive` to its storage."""

from pathlib import Path

from redmq_server.model.errors import StartupError
from redmq_server.store.archive.storage import Folder, Storage


def open_storage(url: str) -> Storage:
    if "://" not in url:
        return Folder(Path(url))
    try:
        from redmq_server.store.archive.objects import ObjectStorage
    except ImportError:
        raise StartupError(
            "An archive in object storage needs RedMQ's extra `archive`, or `pip install obstore`."
        ) from None
    return ObjectStorage(url)
