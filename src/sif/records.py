"""JSON files that notice damage."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from sif.digests import canonical, sha256
from sif.errors import InputError
from sif.files import damaged, read_bytes, write_whole

FORMAT = 1  # of sets, runs and seals
BASELINE_FORMAT = 2  # of a baseline's sets and runs, which add targets to it


class Record(BaseModel):
    """One JSON file, stored with the checksum of its fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def save(self, path: Path, *, durable: bool = True) -> None:
        fields = self.model_dump(mode="json")
        text = json.dumps(fields | {"checksum": sha256(canonical(fields))}, indent=1)
        write_whole(path, f"{text}\n".encode(), durable=durable)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(read_bytes(path))
        except (ValueError, RecursionError):
            raise damaged(path, "it is not JSON") from None
        if not isinstance(fields, dict):
            raise damaged(path, "it is not a JSON object")
        if isinstance(version := fields.get("format"), int) and version > BASELINE_FORMAT:
            raise InputError(f"{path} has format {version}, from a newer version of sif: upgrade sif-vlm.")
        checksum = fields.pop("checksum", None)
        try:
            record = cls.model_validate(fields)
        except ValidationError as error:
            raise damaged(path, first_complaint(error)) from None
        if checksum != sha256(canonical(fields)):
            raise damaged(path, "it has changed since it was stored")
        return record


def first_complaint(error: ValidationError) -> str:
    complaint = error.errors()[0]
    return f"{'.'.join(map(str, complaint['loc']))}: {complaint['msg'].lower()}"
