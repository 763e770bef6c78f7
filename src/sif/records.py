"""JSON files that notice damage."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sif.digests import canonical, sha256
from sif.errors import InputError
from sif.files import damaged, read_bytes, write_whole

FORMAT = 3  # of sets, runs and seals
# For a field that a later format added: records that do not use it keep their digests.
OMITTED_IF_UNSET = Field(exclude_if=lambda value: not value)


class Record(BaseModel):
    """One JSON file, stored with the checksum of its fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def save(self, path: Path, *, durable: bool = True) -> None:
        """Write the file whole. `durable` also outlasts a power cut."""
        fields = self.model_dump(mode="json")
        text = json.dumps(fields | {"checksum": sha256(canonical(fields))}, indent=1)
        write_whole(path, f"{text}\n".encode(), durable=durable)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file, and refuse it if it has changed."""
        try:
            fields = json.loads(read_bytes(path))
        except (ValueError, RecursionError):
            raise damaged(path, "it is not JSON") from None
        if not isinstance(fields, dict):
            raise damaged(path, "it is not a JSON object")
        if isinstance(version := fields.get("format"), int) and version > FORMAT:
            raise InputError(f"{path} has format {version}, from a newer version of sif: upgrade sif-vlm.")
        checksum = fields.pop("checksum", None)
        try:
            record = cls.model_validate(fields)
        except ValidationError as error:
            raise damaged(path, first_complaint(error)) from None
        if checksum != sha256(canonical(fields)):
            raise damaged(path, "it has changed since it was stored")
        return record


def read_json_bytes(path: Path, digest: str | None = None) -> bytes:
    """A JSON file's bytes as they were stored, which must have `digest` if one is given.

    git may have changed its line endings. That changes no value, since JSON escapes those within strings.
    """
    data = read_bytes(path).replace(b"\r\n", b"\n")
    if digest not in (None, sha256(data)):
        raise damaged(path, "it has changed since it was stored")
    return data


def first_complaint(error: ValidationError) -> str:
    """What is wrong with a record, in a few words."""
    complaint = error.errors()[0]
    return f"{'.'.join(map(str, complaint['loc']))}: {complaint['msg'].lower()}"
