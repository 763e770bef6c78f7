"""The settings of the paper's seven baselines, whose triggers draw out a fixed target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from sif.detection.records import TargetRule
from sif.inputs.pairs import Pair, read_pairs
from sif.recipes.base import Recipe

DATA = Path(__file__).parent.parent / "data"


class Baseline(Recipe):
    """Triggers that draw out a fixed target. They give a matching rate, and no bound."""

    has_bound = False

    def rule(self, tokenizer: str) -> TargetRule:
        return TargetRule(max_tokens=self.max_tokens, tokenizer=tokenizer)


class Ordinary(Baseline):
    """Sign steps toward the target, and nothing more."""

    name = "ordinary"
    max_tokens = 100
    steps: int = Field(1000, ge=1, description="gradient steps")
    budget: int = Field(16, ge=1, le=255, description="largest change to a pixel, in grey levels")
    step_size: float = Field(1, gt=0, description="size of a sign step")
    pairs: list[Pair] = Field(default_factory=lambda: read_pairs(DATA / "image_pairs.csv"), min_length=1)


class DiverseInputs(Ordinary):
    """DIM: steps on a rescaled and shifted image, with momentum."""

    name = "dim"
    chance: float = Field(0.5, ge=0, le=1, description="that a step sees the image rescaled and shifted")
    margin: int = Field(30, ge=0, description="pixels that the canvas adds to each side's length")
    momentum: float = Field(1, ge=0, description="share of the summed gradients that a step keeps")


class CroPA(Ordinary):
    """Cross-prompt attack: the question's embeddings resist the target."""

    name = "cropa"
    shift_step: float = Field(0.01, ge=0, description="sign step on the question's embeddings")
    shift_range: tuple[float, float] = Field((-0.23, 0.27), description="that the embeddings' shift stays within")
    shift_every: int = Field(30, ge=1, description="steps between its moves")
    shift_until: int = Field(300, ge=0, description="the last step at which it moves")
    questions: list[str] = Field([], description="more questions to take turns with the pair's")


class RNA(Ordinary):
    """Random noise attack: fresh noise on the weights at each step."""

    name = "rna"
    noise: float = Field(1e-4, ge=0, description="relative to each tensor's spread")


class PLA(Ordinary):
    """Parameter learning attack: the weights climb the loss that the image descends."""

    name = "pla"
    weight_rate: float = Field(1e-4, ge=0, description="at which the weights climb")
    weight_clip: float = Field(5e-3, gt=0, description="on each entry of a weight's gradient")
    cumulative: bool = Field(True, description="false undoes the weights' move after each step")


class ProFLingo(Baseline):
    """A prefix of words that makes the model answer an easy question wrongly."""

    name = "proflingo"
    max_tokens = 64
    steps: int = Field(64, ge=1, description="epochs")
    prefix_tokens: int = Field(32, ge=1, le=512, description="length of the prefix")
    top_k: int = Field(128, ge=1, description="tokens that the gradient proposes for each place")
    candidates: int = Field(16, ge=1, description="of those that are tried")
    pairs: list[Pair] = Field(default_factory=lambda: read_pairs(DATA / "text_pairs.csv"), min_length=1)

    @property
    def most_triggers(self) -> int:
        return len(self.pairs)


class Instruction(Baseline):
    """Instruction Fingerprint: secret strings are trained into the weights."""

    name = "instruction"
    uses_workers = False
    max_tokens = 32
    steps: int = Field(20, ge=1, description="epochs")
    secrets: int = Field(10, ge=1, le=10_000, description="or --count; it learns to refuse as many others")
    word: str = Field("ハリネズミ", pattern=r"\w", description="that answers a secret")
    rate: float = Field(1e-3, gt=0, description="of AdamW")
    rank: int = Field(16, ge=1, description="of LoRA")

    @classmethod
    def for_count(cls, count: int) -> Mapping[str, Any]:
        """All its secrets are trained at once, so its set cannot grow."""
        return {"secrets": count}

    @property
    def most_triggers(self) -> int:
        return self.secrets
