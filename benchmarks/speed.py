"""How fast a trigger is made, beside the paper's plain loop.

python benchmarks/speed.py                    both 7B shapes with random weights; needs a GPU
python benchmarks/speed.py --count            operations and host round trips of a step; needs none
python benchmarks/speed.py MODEL [--one-tile] [--batch N]
"""

import argparse
import gc
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import torch
from shapes import SHAPES, random_model
from support import paper_loop
from support.counting import counted

import sif
from sif.cli.main import keep_freed_memory
from sif.commands.demo import ONE_TILE, PHOTOS
from sif.detection.watermark import Watermark
from sif.inputs.photos import find_photos, load_photo, resized
from sif.inputs.prompts import read_prompts
from sif.local import tiny
from sif.local.vlm import VLM
from sif.making.pipeline import TriggerSpec, fulfil
from sif.making.screening import screen_batch
from sif.methods import safd
from sif.methods.base import Task, gradient_batches
from sif.methods.eot import WeightNoise
from sif.methods.pgd import descend
from sif.methods.sparse import search as sparse
from sif.recipes.watermarks import DefaultRecipe, PaperRecipe

PAPER = PaperRecipe(min_tokens=160)  # every teacher's answer has its full length


def square_photos(vlm, count):
    found = find_photos(PHOTOS)
    return [resized(load_photo(found[at % len(found)].path), vlm.trigger_size((1, 1))) for at in range(count)]


def tasks(vlm, recipe, count):
    photos, prompts = square_photos(vlm, count), [read_prompts()[0]] * count
    answers = vlm.decode(vlm.generate(vlm.encode(prompts, photos), 32))
    marks = [Watermark(bytes([at]) * 32, recipe.gamma, recipe.counts) for at in range(count)]
    return [Task(*each[:2], [each[2]], each[3]) for each in zip(photos, prompts, answers, marks, strict=True)]


def seconds(job, repeats, warm_up=True):
    taken = []
    for _ in range(repeats + warm_up):
        began = time.perf_counter()
        job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken[warm_up:])


@contextmanager
def stock_attention(vlm):
    ours = vlm.model.config._attn_implementation
    vlm.model.set_attn_implementation("sdpa")
    yield
    vlm.model.set_attn_implementation(ours)


def plain_gradient(vlm, state):
    photo = state.perturbation.photo
    with stock_attention(vlm):
        return paper_loop.gradient(
            vlm.model, vlm.processor, vlm.overrides, state.prompt, photo, state.teacher, state.green, PAPER
        )


def plain_step(vlm, state):
    return paper_loop.step(state.perturbation.photo, state.perturbation.photo, plain_gradient(vlm, state), PAPER)


def paper_step(vlm, states):
    for batch in gradient_batches(vlm, states):
        descend([each.perturbation for each in batch], partial(safd.gradient, vlm, PAPER, batch))


def default_step(vlm, recipe, count):
    states, chance = [sparse.TriggerState(vlm, recipe, task) for task in tasks(vlm, recipe, count)], random.Random(0)
    sparse.teach(vlm, states, sparse.sample_answers(vlm, recipe, states))
    return partial(sparse.step, vlm, recipe, WeightNoise(vlm, recipe.vision_noise, recipe.text_noise), chance, states)


def finish_triggers(vlm, recipe, count):
    """Screening, one whole round of steps, and every answer that is generated on the way."""
    photos = square_photos(vlm, count)
    screenings = screen_batch(
        recipe, read_prompts(), 0, vlm, [(str(at), each) for at, each in enumerate(photos)], print
    )
    orders = [
        TriggerSpec(
            at, "", "0" * 64, photo, each.prompt, Watermark(bytes([at]) * 32, recipe.gamma, "words"), each.answers
        )
        for at, (photo, each) in enumerate(zip(photos, screenings, strict=True))
    ]
    fulfil(recipe, 0, vlm, orders, lambda _: None)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def time_steps(name, vlm, batch, repeats):
    states = safd.enrol(vlm, PAPER, tasks(vlm, PAPER, batch))
    grads = []
    plain = seconds(lambda: grads.append(plain_gradient(vlm, states[0])), repeats, warm_up=repeats > 1)
    row(name, "A step of the plain loop", f"{plain * 1000:.0f} ms")
    jobs = {"default recipe": default_step(vlm, DefaultRecipe(), batch)}
    if vlm.tiles < 4:
        (ours,) = safd.gradient(vlm, PAPER, states[:1], [states[0].perturbation.photo.clone().requires_grad_()])
        row(
            name,
            "Cosine of our gradient to its",
            f"{torch.cosine_similarity(ours.flatten(), grads[0].flatten(), 0):.3f}",
        )
        jobs["paper's recipe"] = partial(paper_step, vlm, states)
    else:
        jobs["default recipe on every tile"] = default_step(vlm, DefaultRecipe(tiles=0), batch)
    for label, job in jobs.items():
        each = seconds(job, repeats, warm_up=repeats > 1) / batch
        row(name, f"A step of the {label}, batch {batch}", f"{each * 1000:.0f} ms a trigger ({plain / each:.1f}×)")


def time_shape(shape, batch, repeats, thin):
    vlm = random_model(shape, thin)
    time_steps(shape, vlm, batch, repeats)
    recipe = DefaultRecipe(min_tokens=0, extra_rounds=0, **({"steps": 2} if thin else {}))
    for size in dict.fromkeys([batch, 1]):
        gc.collect()
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        each = seconds(partial(finish_triggers, vlm, recipe, size), 1, warm_up=False) / size
        memory = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if torch.cuda.is_available() else ""
        row(shape, f"A finished default trigger, batch {size}", f"{each:.1f} s{memory}")


def count_steps(shape, batch):
    vlm = random_model(shape, thin=True)
    vlm.tiles = 1e-3  # one pass for the whole batch, as on a GPU
    states = safd.enrol(vlm, PAPER, tasks(vlm, PAPER, batch))
    jobs = {
        "plain loop": (partial(plain_step, vlm, states[0]), 1),
        "paper's recipe": (partial(paper_step, vlm, states), batch),
        "default recipe": (default_step(vlm, DefaultRecipe(), batch), batch),
    }
    for label, (job, size) in jobs.items():
        if size > 1:
            job()  # the first step checks its gradient
        operations, trips = counted(job)
        row(shape, f"A step of the {label}, batch {size}", f"{operations:,} operations; round trips {dict(trips)}")


def check_on_cpu():
    """A set that is made on the best device must score the same where no GPU can be seen."""
    with tempfile.TemporaryDirectory() as scratch:
        model, out = Path(scratch) / "model", Path(scratch) / "set"
        tiny.save_random(*tiny.llava(), model)
        made = sif.make(model, PHOTOS, out, count=4, steps=6, min_tokens=0)
        command = [sys.executable, "-m", "sif", "verify", out, model, "--all", "--json"]
        done = subprocess.run(
            command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True, stdout=subprocess.PIPE
        )
    scores = zip(made.triggers, json.loads(done.stdout)["triggers"], strict=True)
    same = sum((ours.green, ours.distinct) == (theirs["green"], theirs["distinct"]) for ours, theirs in scores)
    row("tiny LLaVA", "Triggers that score the same on a CPU", f"{same} of 4")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--one-tile", action="store_true")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--count", action="store_true")
    parser.add_argument("--thin", action="store_true", help="narrow shapes and two steps, to try this without a GPU")
    options = parser.parse_args()
    if not (options.model or options.count or options.thin or torch.cuda.is_available()):
        parser.error("the 7B shapes need a GPU: name a MODEL, or give --count")
    keep_freed_memory()
    print("| Model | Measure | Figure |\n|---|---|---|")
    if options.model:
        vlm = VLM.load(options.model, ONE_TILE if options.one_tile else None)
        time_steps(options.model, vlm, options.batch, options.repeats)
    elif options.count:
        for shape in SHAPES:
            count_steps(shape, options.batch)
    else:
        check_on_cpu()
        for shape in SHAPES:
            time_shape(shape, options.batch, options.repeats, options.thin)


if __name__ == "__main__":
    main()
