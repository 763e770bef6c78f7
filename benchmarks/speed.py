"""How fast a step is, beside the paper's plain loop.

python benchmarks/speed.py MODEL [--one-tile] [--batch N]
python benchmarks/speed.py --count     operations and host round trips of a step at both 7B shapes; needs no GPU
"""

import argparse
import statistics
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import torch
from shapes import SHAPES, random_model
from support import paper_loop
from support.counting import counted
from support.steps import default_step, paper_step, specs_for

from sif.cli.main import keep_freed_memory
from sif.commands.demo import ONE_TILE, PHOTOS
from sif.inputs.photos import find_photos, load_photo, resized
from sif.local.vlm import VLM
from sif.methods import safd
from sif.recipes.watermarks import DefaultRecipe, PaperRecipe

PAPER = PaperRecipe(min_tokens=160)  # every teacher's answer has its full length
FEW_TILES = 4
HEADER = "| Model | Measure | Figure |\n|---|---|---|"


def row(*cells):
    """Printed at once, so that a run that is cut short still gives its figures."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def square_photos(vlm, count):
    found = find_photos(PHOTOS)
    return [resized(load_photo(found[at % len(found)].path), vlm.trigger_size((1, 1))) for at in range(count)]


def paper_states(vlm, count):
    return safd.initial_states(vlm, PAPER, specs_for(vlm, PAPER, square_photos(vlm, count)))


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


def time_steps(name, vlm, batch, repeats):
    timed = partial(seconds, repeats=repeats, warm_up=repeats > 1)
    states = paper_states(vlm, batch)
    photos = square_photos(vlm, batch)
    plain_grads = []
    plain = timed(lambda: plain_grads.append(plain_gradient(vlm, states[0])))
    row(name, "A step of the plain loop", f"{plain * 1000:.0f} ms")
    jobs = {"default recipe": default_step(vlm, DefaultRecipe(warmup=0), photos)}
    if vlm.tiles < FEW_TILES:
        (ours,) = safd.gradient(vlm, PAPER, states[:1], [states[0].perturbation.photo.clone().requires_grad_()])
        cosine = torch.cosine_similarity(ours.flatten(), plain_grads[0].flatten(), 0)
        row(name, "Cosine of our gradient to its", f"{cosine:.3f}")
        jobs["paper's recipe"] = paper_step(vlm, PAPER, states)
    else:
        jobs["default recipe on every tile"] = default_step(vlm, DefaultRecipe(tiles=0), photos)
    for label, job in jobs.items():
        each = timed(job) / batch
        row(name, f"A step of the {label}, batch {batch}", f"{each * 1000:.0f} ms a trigger ({plain / each:.1f}×)")


def count_steps(shape, batch):
    vlm = random_model(shape, thin=True)
    vlm.tiles = 1e-3  # so cheap that one pass holds the whole batch, as on a GPU
    states = paper_states(vlm, batch)
    jobs = {
        "plain loop": (partial(plain_step, vlm, states[0]), 1),
        "paper's recipe": (paper_step(vlm, PAPER, states), batch),
        "default recipe": (default_step(vlm, DefaultRecipe(), square_photos(vlm, batch)), batch),
    }
    for label, (job, size) in jobs.items():
        if size > 1:
            job()  # the first step checks its gradient
        operations, trips = counted(job)
        row(shape, f"A step of the {label}, batch {size}", f"{operations:,} operations; round trips {dict(trips)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("model", nargs="?")
    job.add_argument("--count", action="store_true")
    parser.add_argument("--one-tile", action="store_true")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    keep_freed_memory()
    print(HEADER)
    if options.model:
        vlm = VLM.load(options.model, ONE_TILE if options.one_tile else None)
        time_steps(options.model, vlm, options.batch, options.repeats)
    else:
        for shape in SHAPES:
            count_steps(shape, options.batch)


if __name__ == "__main__":
    main()
