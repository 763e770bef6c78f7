"""What `make` must know of a recipe before any model is loaded."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from sif.detection.records import Rule, TargetRule
from sif.errors import InputError
from sif.settings import Settings

Effort = Literal["low", "normal", "high"]

RECIPES: dict[str, type["Recipe"]] = {}  # every subclass that has a name, by that name


class Recipe(Settings):
    """The settings of one way to make triggers."""

    name: ClassVar[str]
    max_tokens: ClassVar[int]  # of an answer
    has_bound: ClassVar[bool]  # its triggers carry a watermark, so that a verdict can be `derived`
    uses_workers: ClassVar[bool] = True
    steers_against: ClassVar[bool] = False  # it keeps its triggers from firing on a base, or other named models
    efforts: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # the settings that each effort changes
    earlier: ClassVar[Mapping[str, Any]] = {}  # for settings that old sets lack, the values that they were made with
    steps: int

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            RECIPES[cls.name] = cls

    @classmethod
    def stored(cls, settings: Mapping[str, Any]) -> Self:
        """The recipe of a set that stores these settings."""
        return cls.of({**cls.earlier, **settings})

    @classmethod
    def at_effort(cls, effort: str) -> Mapping[str, Any]:
        """The settings that this effort stands for."""
        if not cls.efforts:
            raise InputError(f"The {cls.name} recipe has no efforts: leave out --effort, and give --steps.")
        if effort not in cls.efforts:
            raise InputError(f"There is no effort {effort!r}: choose from {', '.join(cls.efforts)}.")
        defaults = {name: cls.model_fields[name].default for changes in cls.efforts.values() for name in changes}
        return {**defaults, **cls.efforts[effort]}

    @classmethod
    def for_count(cls, count: int) -> Mapping[str, Any]:
        """The settings that follow from the number of triggers."""
        return {}

    @property
    def most_triggers(self) -> int | None:
        """How many it can make, if photos do not decide that."""
        return None

    @property
    def usual_steps(self) -> float:
        """What a trigger can be expected to take."""
        return self.steps

    @property
    def decoded_tokens(self) -> float:
        """How many tokens are decoded, one after another, for a batch of triggers."""
        return self.max_tokens

    @property
    def tiles_in_a_step(self) -> int:
        """Of a tiled image; 0 stands for all."""
        return 0

    @abstractmethod
    def rule(self, tokenizer: str) -> Rule | TargetRule:
        """How answers to its triggers are scored. `tokenizer` is a digest."""
