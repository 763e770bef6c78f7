"""Which triggers each suspect has been shown. A suspect that has seen a trigger can learn to dodge it."""

import logging
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import AwareDatetime

from sif.detection.records import Identity, now
from sif.digests import sha256
from sif.records import Record

log = logging.getLogger(__name__)


class Sighting(Record):
    suspect: str
    triggers: int  # they are asked in order, so this many from the start
    last: AwareDatetime


class Seen:
    def __init__(self, set_folder: Path, who: Identity) -> None:
        # Whoever runs a host sees what is sent to any model on it.
        self.suspect = urlsplit(who.name).netloc.lower() if who.kind == "endpoint" else who.model or who.name
        self.path: Path | None = set_folder / "seen" / f"{sha256((who.weights or self.suspect).encode())[:16]}.json"
        self.earlier = Sighting.load(self.path) if self.path.exists() else None
        self.count = self.earlier.triggers if self.earlier else 0

    def shown(self, count: int) -> None:
        if count <= self.count or self.path is None:
            return
        self.count = count
        try:
            Sighting(suspect=self.suspect, triggers=count, last=now()).save(self.path)
        except OSError as error:
            log.warning("The set cannot remember what this suspect has seen (%s).", error.strerror)
            self.path = None
