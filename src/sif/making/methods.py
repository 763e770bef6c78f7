"""The table of methods: for each recipe, what its triggers are made from, and how."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sif.inputs.photos import encode
from sif.local.responder import LocalResponder
from sif.local.seeding import seeded
from sif.local.vlm import VLM
from sif.making import specs
from sif.making.executor import each_batch
from sif.methods import safd
from sif.methods.base import OnProgress, SearchContext, SearchResult, TriggerSpec
from sif.methods.baselines import cropa, dim, instruction, ordinary, proflingo, weights
from sif.methods.sparse import search as sparse
from sif.recipes import Recipe
from sif.recipes.baselines import PLA, RNA, CroPA, DiverseInputs, Instruction, Ordinary, ProFLingo
from sif.recipes.watermarks import DefaultRecipe, PaperRecipe
from sif.responders.asking import answers_to
from sif.responders.base import Query

Spec = TriggerSpec[Any]
# `Any` is the row's own recipe. A search is also given the set's seed.
Search = Callable[[SearchContext, Any, int, Iterator[Spec]], Iterator[SearchResult]]
BatchSearch = Callable[[VLM, Any, Sequence[Spec], OnProgress], list[SearchResult]]


@dataclass(frozen=True)
class Method:
    """How a recipe is carried out."""

    specs: Callable[[specs.Request, Any], specs.Specs]
    search: Search


@dataclass(frozen=True)
class Batched:
    """The search of a method that takes the same steps for all of a batch. It adds the source's answers."""

    search: BatchSearch

    def __call__(
        self, context: SearchContext, recipe: Recipe, seed: int, specs: Iterator[Spec]
    ) -> Iterator[SearchResult]:
        return each_batch(partial(self._batch, recipe, seed), context, specs)

    def _batch(
        self, recipe: Recipe, seed: int, vlm: VLM, batch: list[Spec], on_progress: OnProgress
    ) -> list[SearchResult]:
        with seeded(seed, batch[0].index):
            results = self.search(vlm, recipe, batch, on_progress)
        queries = []
        for number, (spec, result) in enumerate(zip(batch, results, strict=True)):
            image = encode(result.image) if result.image else b""
            queries.append(Query(number, result.prompt or spec.prompt, image, max_tokens=recipe.max_tokens))
        answers = answers_to(LocalResponder(vlm, len(queries)), queries)
        return [replace(result, answer=answer) for result, answer in zip(results, answers, strict=True)]


METHODS: dict[type[Recipe], Method] = {
    DefaultRecipe: Method(specs.watermarked_photos, sparse.search),
    PaperRecipe: Method(specs.watermarked_photos, Batched(safd.search)),
    Ordinary: Method(specs.paired_photos, Batched(ordinary.search)),
    DiverseInputs: Method(specs.paired_photos, Batched(dim.search)),
    CroPA: Method(specs.paired_photos, Batched(cropa.search)),
    RNA: Method(specs.paired_photos, Batched(weights.rna_search)),
    PLA: Method(specs.paired_photos, Batched(weights.pla_search)),
    ProFLingo: Method(specs.questions, Batched(proflingo.search)),
    Instruction: Method(specs.trained_secrets, Batched(instruction.search)),
}
