"""The tests of making, and every GPU figure, with no network: python benchmarks/gpu.py

The 7B models have their real shapes and random weights. No trigger stops early on those, so each takes every planned
step, and no extra round. `--thin` tries this script without a GPU, on narrow shapes and two steps.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from shapes import SHAPES, random_model
from speed import HEADER, row, seconds, square_photos, time_steps

import sif
from sif.commands.demo import PHOTOS
from sif.detection.watermark import Watermark
from sif.inputs.prompts import read_prompts
from sif.local import tiny
from sif.local.batches import release_memory
from sif.making.pipeline import search
from sif.making.screening import screen_batch
from sif.methods.base import SearchContext, TriggerSpec
from sif.recipes.watermarks import DefaultRecipe

ROOT = Path(__file__).parent.parent
TESTS = ["tests/methods", "tests/commands/test_make.py"]
BATCHES = {"normal": 8, "high": 2}  # a full batch at `high` would take too long
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def finish_triggers(vlm, recipe, count):
    """Screening, the steps, and every answer that is generated on the way."""
    photos = square_photos(vlm, count)
    named = [(str(index), photo) for index, photo in enumerate(photos)]
    screenings = screen_batch(recipe, read_prompts(), 0, vlm, named, lambda _: None)
    specs = [
        TriggerSpec(photo, each.prompt, Watermark(bytes([index]) * 32, recipe.gamma, "words"), each.answers, index)
        for index, (photo, each) in enumerate(zip(photos, screenings, strict=True))
    ]
    list(search(recipe, 0, SearchContext(vlm, batch=count), iter(specs)))


def time_triggers(shape, vlm, effort, batch, steps=None):
    changes = {"min_tokens": 0, "extra_rounds": 0, "stop_at": 1000} | ({"steps": steps} if steps else {})
    recipe = DefaultRecipe.of(DefaultRecipe.at_effort(effort) | changes)
    release_memory()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    each = seconds(partial(finish_triggers, vlm, recipe, batch), 1, warm_up=False) / batch
    memory = f", at most {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if torch.cuda.is_available() else ""
    row(shape, f"A trigger of {recipe.steps} steps at `{effort}`, batch {batch}", f"{each:.1f} s{memory}")


def check_on_cpu():
    """A set that is made on the best device must score the same on a CPU."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model"
        out = Path(scratch) / "set"
        tiny.save_random(*tiny.llava(), model)
        made = sif.make(model, PHOTOS, out, count=4, steps=6, min_tokens=0, base="none")
        command = [sys.executable, "-m", "sif", "verify", out, model, "--all", "--json"]
        done = subprocess.run(command, env=os.environ | {"SIF_DEVICE": "cpu"}, check=True, stdout=subprocess.PIPE)
    scores = zip(made.triggers, json.loads(done.stdout)["triggers"], strict=True)
    same = sum((ours.green, ours.distinct) == (theirs["green"], theirs["distinct"]) for ours, theirs in scores)
    row("tiny LLaVA", "Triggers that score the same on a CPU", f"{same} of 4")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--thin", action="store_true")
    thin = parser.parse_args().thin
    if not (thin or torch.cuda.is_available()):
        parser.error("torch finds no GPU")
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU", HEADER, sep="\n\n")
    check_on_cpu()
    for shape in SHAPES:
        vlm = random_model(shape, thin)
        time_steps(shape, vlm, 2 if thin else BATCHES["normal"], repeats=1 if thin else 3)
        time_triggers(shape, vlm, "high", 1, steps=2)  # for the least memory that serves
        for effort, batch in BATCHES.items():
            time_triggers(shape, vlm, effort, 2 if thin else batch, steps=2 if thin else None)
        del vlm
    release_memory()
    if not thin:
        sys.exit(subprocess.call([sys.executable, "-m", "pytest", "-q", *TESTS], cwd=ROOT, env=os.environ | OFFLINE))


if __name__ == "__main__":
    main()
