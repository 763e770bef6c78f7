"""The two gates that need a model: a question's perplexity, and how alike two answers are in meaning."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch

from sif.local.devices import best_device
from sif.local.failures import loading
from sif.local.vlm import VLM

MAX_TOKENS = 512
MAX_NLL = 20
TOO_SHORT = 50.0  # the perplexity that stands in where there is no token to predict


class LocalMetrics:
    """Perplexity under the reference's language model, and similarity under the sentence model `meaning`."""

    def __init__(self, reference: VLM, meaning: str) -> None:
        self.reference = reference
        self.meaning = meaning
        self.perplexity = lru_cache(1024)(self._perplexity)

    @cached_property
    def sentences(self) -> Any:
        """The sentence model, loaded on first use."""
        from sentence_transformers import SentenceTransformer

        with loading(self.meaning):
            return SentenceTransformer(self.meaning, device=str(best_device()), trust_remote_code=False)

    def perplexities(self, texts: Sequence[str]) -> list[float]:
        """The perplexity of each text."""
        return list(map(self.perplexity, texts))

    @torch.no_grad()
    def _perplexity(self, text: str) -> float:
        """Of the bare text under the reference's language model: no template, and no image."""
        ids = [*self.reference.start_tokens, *self.reference.tokenize_answer(text)]
        tokens = self.reference.pad([ids[:MAX_TOKENS]])[0]
        if tokens.shape[1] < 2:
            return TOO_SHORT
        logits = self.reference.model(input_ids=tokens, use_cache=False).logits
        nll = torch.nn.functional.cross_entropy(logits[0, :-1].float(), tokens[0, 1:])
        return float(nll.clamp_max(MAX_NLL).exp()) if nll.isfinite() else TOO_SHORT

    def similarities(self, texts: Sequence[str], others: Sequence[str]) -> list[float]:
        """The cosine of each pair's sentence embeddings."""
        vectors = self.sentences.encode([*texts, *others], normalize_embeddings=True, show_progress_bar=False)
        products = vectors[: len(texts)] * vectors[len(texts) :]
        return list(products.sum(1).tolist())
