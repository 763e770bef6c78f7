"""Who has been shown which of a set's triggers, in which test. Whoever has seen a trigger can learn to dodge it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AwareDatetime

from sif.detection.records import Flag, Identity, now
from sif.detection.verdict import Outcome
from sif.digests import sha256, short_digest
from sif.records import OMITTED_IF_UNSET, Record
from sif.store.transcript import Header

log = logging.getLogger(__name__)


class Sighting(Record):
    """One test, or one control that a host serves. Before format 3, one record stood for all of a host's tests."""

    suspect: str  # who could look at the triggers: for a server, its host
    triggers: int  # they are asked in order, so this many from the start
    last: AwareDatetime
    who: Annotated[Identity | None, OMITTED_IF_UNSET] = None
    as_control: Flag = False
    verdict: Annotated[Outcome | None, OMITTED_IF_UNSET] = None


def sightings(set_folder: Path, pattern: str = "[!.]*") -> list[Sighting]:
    """Oldest first."""
    paths = (set_folder / "seen").glob(f"{pattern}.json")
    return sorted(map(Sighting.load, paths), key=lambda sighting: sighting.last)


def _viewer(who: Identity) -> str | None:
    """Who sees what is sent. Whoever runs a host sees it for every model there, and a file's name tells nothing."""
    if who.kind == "endpoint":
        return urlsplit(who.name).netloc.lower()
    return who.name if who.kind == "model" else who.model


def _prefix(who: Identity) -> str:
    return sha256((who.weights or _viewer(who) or "").encode())[:16]


def earlier_sightings(set_folder: Path, who: Identity) -> list[Sighting]:
    """Those of this responder or its host. One without a name is never taken for another."""
    return sightings(set_folder, f"{_prefix(who)}*") if _viewer(who) else []


def tests_of(who: Identity, seen: list[Sighting]) -> list[Sighting]:
    """Those of its host's sightings that are tests of this very suspect."""
    return [
        sighting
        for sighting in seen
        if not sighting.as_control and (who.kind != "endpoint" or (sighting.who and sighting.who.is_same(who)))
    ]


@dataclass
class SightingLog:
    """Keeps one transcript's sighting up to date."""

    set_folder: Path
    header: Header
    as_control: bool = False

    def __post_init__(self) -> None:
        name = f"{_prefix(self.header.who)}-{short_digest(self.header.model_dump(mode='json'))}.json"
        self.path = self.set_folder / "seen" / name
        self.count = Sighting.load(self.path).triggers if self.path.exists() else 0
        self.is_writable = True

    def shown(self, count: int, verdict: Outcome | None = None) -> None:
        """Note that the first `count` triggers have been sent, and the verdict once there is one."""
        if not self.is_writable or (count <= self.count and verdict is None):
            return
        who = self.header.who
        self.count = max(self.count, count)
        sighting = Sighting(
            suspect=_viewer(who) or who.name,
            triggers=self.count,
            last=now(),
            who=who,
            as_control=self.as_control,
            verdict=verdict,
        )
        try:
            sighting.save(self.path, durable=verdict is not None)
        except OSError as error:
            log.warning("The set cannot remember what this suspect has seen (%s).", error.strerror)
            self.is_writable = False
