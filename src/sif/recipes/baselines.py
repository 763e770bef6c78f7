"""The settings of the paper's seven baselines, whose triggers draw out a fixed target."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from sif.inputs.pairs import Pair, read_pairs
from sif.settings import Settings

DATA = Path(__file__).parent.parent / "data"


class Baseline(Settings):
    name: ClassVar[str]
    max_tokens: ClassVar[int]  # of an answer
    steps: int


class Ordinary(Baseline):
    name = "ordinary"
    max_tokens = 100
    steps: int = Field(1000, ge=1)
    budget: int = Field(16, ge=1, le=255, description="largest change to a pixel, in grey levels")
    step_size: float = Field(1, gt=0)
    pairs: list[Pair] = Field(default_factory=lambda: read_pairs(DATA / "image_pairs.csv"), min_length=1)


class DiverseInputs(Ordinary):
    name = "dim"
    chance: float = Field(0.5, ge=0, le=1, description="that a step sees the image rescaled and shifted")
    margin: int = Field(30, ge=0, description="pixels that the canvas adds to each side's length")
    momentum: float = Field(1, ge=0)


class CroPA(Ordinary):
    name = "cropa"
    shift_step: float = Field(0.01, ge=0, description="sign step on the question's embeddings")
    shift_range: tuple[float, float] = (-0.23, 0.27)
    shift_every: int = Field(30, ge=1)
    shift_until: int = Field(300, ge=0)
    questions: list[str] = Field([], description="more questions to take turns with the pair's")


class RNA(Ordinary):
    name = "rna"
    noise: float = Field(1e-4, ge=0, description="relative to each tensor's spread")


class PLA(Ordinary):
    name = "pla"
    weight_rate: float = Field(1e-4, ge=0)
    weight_clip: float = Field(5e-3, gt=0, description="on each entry of a weight's gradient")
    cumulative: bool = Field(True, description="false undoes the weights' move after each step")


class ProFLingo(Baseline):
    name = "proflingo"
    max_tokens = 64
    steps: int = Field(64, ge=1, description="epochs")
    prefix_tokens: int = Field(32, ge=1, le=512)
    top_k: int = Field(128, ge=1, description="tokens that the gradient proposes for each place")
    candidates: int = Field(16, ge=1, description="of those that are tried")
    pairs: list[Pair] = Field(default_factory=lambda: read_pairs(DATA / "text_pairs.csv"), min_length=1)


class Instruction(Baseline):
    name = "instruction"
    max_tokens = 32
    steps: int = Field(20, ge=1, description="epochs")
    secrets: int = Field(10, ge=1, le=10_000, description="and as many that the model learns to refuse")
    word: str = Field("ハリネズミ", pattern=r"\w")
    rate: float = Field(1e-3, gt=0)
    rank: int = Field(16, ge=1)
