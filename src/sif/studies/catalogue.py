"""The studies, by name."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sif.studies import robustness, stealth
from sif.studies.cache import StudyCache
from sif.studies.measurement import Measurement


class Study(NamedTuple):
    """One of the paper's tables or figures."""

    title: str
    run: Callable[[StudyCache, Sequence[str]], Iterator[Measurement]]
    methods: tuple[str, ...]  # unless the plan names others


USUAL = ("pla", "paper", "default")
STEALTH = ("instruction", "proflingo", *USUAL)
EVERY = ("ordinary", "dim", "cropa", "proflingo", "instruction", "rna", *USUAL)
STUDIES = {
    "perplexity": Study("Perplexity of the questions (Table 1)", stealth.perplexity, STEALTH),
    "modifications": Study("Quantising and fine-tuning (Table 2)", robustness.modifications, EVERY),
    "sda": Study("The Semantic Divergence Attack (Table 3)", stealth.sda, STEALTH),
    "variations": Study("Changes to answers and images (Table 4)", robustness.variations, USUAL),
    "reliability": Study("Unrelated models (Table 5)", robustness.reliability, USUAL),
    "rfo": Study("The size of RFO's shift (Table 6)", robustness.rfo, ("pla", "paper")),
    "weights": Study("Pruning and weight noise (Table 8)", robustness.weights, USUAL),
    "noise": Study("Pixel noise (Table 9)", robustness.noise, USUAL),
    "budget": Study("Budget and steps (Figure 5)", robustness.budget, ("paper", "default")),
}
