"""Single steps of the two watermark recipes, for tests and benchmarks to time and to count."""

import random
from functools import partial

from sif.detection.watermark import Watermark
from sif.inputs.prompts import read_prompts
from sif.methods import safd
from sif.methods.base import SearchContext, TriggerSpec
from sif.methods.pgd import optimise
from sif.methods.sparse.search import Trainer
from sif.methods.sparse.state import TriggerState


def specs_for(vlm, recipe, photos, answer_tokens=32):
    """One for each photo, with a key of its own and the model's plain answer."""
    prompt = read_prompts()[0]
    answers = vlm.decode(vlm.generate(vlm.encode([prompt] * len(photos), photos), answer_tokens))
    return [
        TriggerSpec(photo, prompt, Watermark(bytes([index]) * 32, recipe.gamma, recipe.counts), [answer], index)
        for index, (photo, answer) in enumerate(zip(photos, answers, strict=True))
    ]


def paper_step(vlm, recipe, states):
    """A function that takes one step."""
    return partial(optimise, vlm, states, partial(safd.gradient, vlm, recipe), 1)


def default_step(vlm, recipe, photos, rivals=()):
    """A function that takes one step."""
    rng = random.Random(0)
    trainer = Trainer(SearchContext(vlm, rivals), recipe)
    states = [TriggerState(vlm, recipe, spec, trainer.rivals) for spec in specs_for(vlm, recipe, photos)]
    trainer.resample(states, rng)
    return partial(optimise, vlm, states, partial(trainer.gradient, rng), 1)
