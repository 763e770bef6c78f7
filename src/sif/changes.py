"""What a thief may do to a model's weights: the names of the changes, and their settings."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import Field

from sif.errors import InputError
from sif.settings import Settings

QUANTISING = ("4bit", "8bit")
TRAINING = ("finetune", "lora")
AMOUNTS = {"prune": 0.2, "noise": 0.002}  # the paper's: a share of each matrix, and a standard deviation
LAYERS = ("attention", "mlp", "both")
KINDS = (*QUANTISING, *AMOUNTS, *TRAINING)


@dataclass(frozen=True)
class Change:
    """One change to the weights. `layers` and `amount` are for pruning and noise."""

    kind: str
    layers: str = "both"
    amount: float = 0

    @classmethod
    def parse(cls, text: str) -> "Change":
        """`4bit`, `8bit`, `finetune`, `lora`, or `prune` or `noise` with an optional `:LAYERS` and `:AMOUNT`."""
        kind, *parts = text.strip().lower().split(":")
        if kind in KINDS and kind not in AMOUNTS and not parts:
            return cls(kind)
        layers = parts.pop(0) if parts and parts[0] in LAYERS else "both"
        if kind in AMOUNTS and len(parts) <= 1:
            with suppress(ValueError):
                amount = float(parts[0]) if parts else AMOUNTS[kind]
                if 0 < amount < 1:
                    return cls(kind, layers, amount)
        raise InputError(
            f"There is no change {text!r}: choose 4bit, 8bit, finetune, lora, prune[:LAYERS][:SHARE] or "
            "noise[:LAYERS][:SIGMA], where LAYERS is attention, mlp or both."
        )


class Training(Settings):
    """The defaults are the paper's Table 7: AdamW on a cosine schedule, computed in bfloat16."""

    rate: float = Field(5e-5, gt=0)
    batch: int = Field(2, ge=1)
    accumulate: int = Field(2, ge=1)
    epochs: int = Field(3, ge=1)
    warmup: int = Field(100, ge=0)
    rank: int = Field(16, ge=1, description="of LoRA")
    float32_weights: bool = Field(True, description="in bfloat16 most updates round away, but half the memory serves")
