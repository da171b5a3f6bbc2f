"""Opens an archive wherever it lies."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bald_reference.archive.place import Place
from bald_reference.archive.ranges import LocalRanges, Ranges
from bald_reference.archive.remote import RemoteRanges


class Network(NamedTuple):
    """How an archive is read. None of it changes the result."""

    mirror: str | Path | None
    connections: int
    timeout_seconds: float


def open_archive(place: Place, network: Network) -> closing[Ranges]:
    place = network.mirror or place
    if isinstance(place, Path):
        return closing(LocalRanges(place))
    return closing(RemoteRanges(place, network.connections, network.timeout_seconds))
