"""Making sure that all the brokers on one Redis use one archive, and that no others do.

Redis names the group. The first broker puts that name in the archive's marker, with a new one for the archive, and
then records the archive's name in Redis. So two first brokers with different archives cannot both succeed.
"""

import secrets
from functools import partial

import msgspec
from msgspec import Struct

from redmq_server.store.archive import index, segment
from redmq_server.store.archive.errors import WrongArchive
from redmq_server.store.archive.files import Files
from redmq_server.store.archive.storage import MARKER, Storage
from redmq_server.store.redis import Link


class Marker(Struct, frozen=True):
    group: str
    archive: str


def read_marker(storage: Storage) -> Marker | None:
    try:
        return msgspec.json.decode(storage.get(MARKER), type=Marker)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise WrongArchive(f"{MARKER} in the archive at {storage.description} is damaged ({error})") from None


async def join(link: Link, files: Files, work: str) -> str:
    """Returns the archive's name, or raises `WrongArchive`.

    A private archive may be empty, unless the group's was named with --archive.
    """
    storage, where, private = files.storage, files.storage.description, files.storage.private
    # In this order, since another first broker writes them in the other.
    agreed = (await index.control(link, offer={"group": secrets.token_hex(8)})).fields
    marker = await files.run(work, partial(read_marker, storage), heals=False)
    if private and marker and marker.group != agreed["group"] and not await files.run(work, lambda: _any(storage)):
        await files.run(work, partial(storage.delete, [MARKER]))
        marker = None
    if marker is None:
        if "archive" in agreed and (not private or agreed.get("named")):
            raise WrongArchive(
                f"the brokers on this Redis use the archive at {agreed['where']}, and {where} is not that one: "
                f"it has no {MARKER}"
            )
        new = Marker(agreed["group"], agreed.get("archive", agreed["group"]) if private else secrets.token_hex(8))
        await files.run(work, partial(storage.put_marker, msgspec.json.encode(new)))
        marker = await files.run(work, partial(read_marker, storage))
    if marker is None or marker.group != agreed["group"]:
        raise WrongArchive(
            f"the archive at {where} belongs to another Redis, or to this one before it was emptied: "
            + ("restore that Redis's data, or remove the folder" if private else "name another, or empty it")
        )
    if "archive" not in agreed:
        offer = {"archive": marker.archive, index.WRITTEN + marker.archive: "0", **place(storage)}
        agreed = (await index.control(link, offer=offer)).fields
    if marker.archive != agreed["archive"]:
        raise WrongArchive(f"the brokers on this Redis use the archive at {agreed['where']}, and {where} is another")
    return marker.archive


def place(storage: Storage) -> dict[str, str]:
    """The fields of the control record that say where the archive is."""
    return {"where": storage.description} | ({} if storage.private else {"named": "1"})


async def require_none(link: Link) -> None:
    """For a broker that has no archive."""
    if where := (await index.control(link)).fields.get("where"):
        raise WrongArchive(f"the brokers on this Redis use the archive at {where}: name it with --archive")


def _any(storage: Storage) -> bool:
    return any(map(segment.NAME.fullmatch, storage.list()))
