"""An archive in S3, Google Cloud Storage or Azure. obstore takes its credentials and endpoint from the environment."""

import contextlib
from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import urlsplit

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, NotFoundError
from obstore.store import from_url

from redmq_server.model.errors import StartupError
from redmq_server.store.archive.storage import MARKER

SCHEMES = ("s3", "gs", "az")
# Brokers try again by themselves, and say meanwhile what is wrong.
RETRIES, RETRY_SECONDS = 2, 10


class ObjectStorage:
    parallel = 4
    private = False

    def __init__(self, url: str) -> None:
        self.description = url
        if "@" in url or "?" in url:
            raise StartupError("The archive's address is logged, so it takes no login or query: use the environment.")
        if urlsplit(url).scheme not in SCHEMES:
            raise StartupError(f"The archive {url} is neither a folder nor an s3://, gs:// or az:// address.")
        try:
            self._store = from_url(
                url, retry_config={"max_retries": RETRIES, "retry_timeout": timedelta(seconds=RETRY_SECONDS)}
            )
        except (BaseError, ValueError) as error:
            raise StartupError(f"Cannot use the archive {url}: {_first_line(error)}") from None

    def put(self, name: str, data: bytes) -> None:
        with _translated():
            # The parts of an upload that was cut off would stay, unlisted.
            obstore.put(self._store, name, data, use_multipart=False)

    def put_marker(self, data: bytes) -> None:
        with _translated(), contextlib.suppress(AlreadyExistsError):
            obstore.put(self._store, MARKER, data, mode="create")

    def get(self, name: str) -> bytes:
        with _translated():
            return obstore.get(self._store, name).bytes().to_bytes()

    def delete(self, names: list[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError), _translated():
                obstore.delete(self._store, name)

    def list(self, folder: str = "") -> dict[str, int]:
        with _translated():
            return {each["path"]: each["size"] for page in obstore.list(self._store, folder or None) for each in page}


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (NotFoundError, FileNotFoundError) as error:
        raise FileNotFoundError(_first_line(error)) from None
    except BaseError as error:
        raise OSError(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    """The rest is a dump of the same for Rust programmers."""
    return str(error).partition("\n")[0]
