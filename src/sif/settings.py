"""Named settings with defaults, and one line of complaint about bad ones."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from sif.errors import InputError
from sif.records import first_complaint


class Settings(BaseModel):
    """Values that a user may give by name. A subclass lists them as fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """These settings, with defaults for the rest. An unknown name or a bad value is an `InputError`."""
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            raise InputError(f"There is no setting {unknown[0]!r} here: choose from {', '.join(cls.model_fields)}.")
        try:
            return cls(**given)
        except ValidationError as error:
            raise InputError(f"Bad setting, {first_complaint(error)}.") from None
