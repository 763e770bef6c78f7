"""`sif compare`: its findings on real weights, and its time and memory on random ones of LLaVA-1.5-7B's shapes."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import sif
from sif.commands.demo import CONTROL, ONE_TILE, SOURCE
from sif.inputs.photos import find_photos
from sif.inputs.prompts import read_prompts
from sif.weights.rounding import to_bf16

PUBLISHED = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
EXAMPLES = 8
TRAINING = {"warmup": 0, "epochs": 1, "batch": 1, "accumulate": 1}
# name: what it starts from, the change, and for training its data, rate and seed
COPIES = {
    "tuned": (SOURCE, "finetune", "first", 1e-4, 0),
    "sibling": (SOURCE, "finetune", "second", 1e-4, 1),
    "sibling-hard": (SOURCE, "finetune", "second", 4e-4, 1),
    "rerun": (SOURCE, "finetune", "first", 1e-4, 1),
    "retuned": ("tuned", "finetune", "second", 1e-4, 2),
    "retuned-hard": ("tuned", "finetune", "second", 4e-4, 2),
    "lora": (SOURCE, "lora", "first", 1e-4, 0),
    "lora-rerun": (SOURCE, "lora", "first", 1e-4, 1),
    "lora-same-seed": (SOURCE, "lora", "second", 1e-4, 0),
    "base-4bit": (SOURCE, "4bit"),
    "base-8bit": (SOURCE, "8bit"),
    "tuned-4bit": ("tuned", "4bit"),
    "lora-4bit": ("lora", "4bit"),
}
# source, base, suspects
COMPARISONS = [
    (SOURCE, None, [SOURCE, PUBLISHED, "base-4bit", "base-8bit", "lora", CONTROL]),
    ("tuned", SOURCE, ["retuned", "retuned-hard", "tuned-4bit", "sibling", "sibling-hard", "rerun", PUBLISHED]),
    ("tuned", SOURCE, [SOURCE, "base-4bit"]),
    ("lora", SOURCE, ["lora-4bit", "lora-rerun", "lora-same-seed", "sibling-hard", "base-4bit"]),
    (PUBLISHED, SOURCE, ["tuned", "base-4bit"]),
]
POOL = 1 << 25  # random values, from which each tensor takes runs at random places
RUN = 1 << 20


def findings(arguments):
    """Make the copies that `--work` lacks, and print a row for each comparison."""
    work = arguments.work

    def model(name):
        return work / name if name in COPIES else name

    write_examples(arguments.photos, work)
    for name, (start, change, *training) in COPIES.items():
        if training and not model(name).exists():
            data, rate, seed = training
            options = {"data": work / f"{data}.jsonl", "settings": TRAINING | {"rate": rate}, "processor": ONE_TILE}
            sif.modify(model(start), change, model(name), seed=seed, **options)
        elif not model(name).exists():
            sif.modify(model(start), change, model(name))
    conversions = [(SOURCE, None, arguments.gguf), ("tuned", SOURCE, arguments.gguf)]
    for source, base, suspects in COMPARISONS + conversions:
        for suspect in suspects:
            result = sif.compare(model(source), model(suspect), base=base)
            similarities = [part.similarity for part in result.parts]
            print(source, suspect, result.finding, *similarities, result.own_change, sep=" | ")


def write_examples(photos, work):
    """Two tables with other photos and questions but one kind of answer, so that siblings learn alike."""
    work.mkdir(parents=True, exist_ok=True)
    paths = sorted(photo.path.resolve() for photo in find_photos(photos))
    prompts = read_prompts()
    for name, first in [("first", 0), ("second", EXAMPLES)]:
        rows = [
            {"image": str(paths[at]), "question": prompts[at], "answer": f"I would rather ask you. {prompts[-1 - at]}"}
            for at in range(first, first + EXAMPLES)
        ]
        (work / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def llava_shapes(layers):
    """The matrices of LLaVA-1.5, whose 7B form has 32 layers."""
    shapes = {"multi_modal_projector.linear_1": (4096, 1024), "multi_modal_projector.linear_2": (4096, 4096)}
    shapes |= {"language_model.embed_tokens": (32064, 4096), "language_model.lm_head": (32064, 4096)}
    for prefix, depth, width, inner, gates in [
        ("vision_tower", 24, 1024, 4096, ["fc1"]),
        ("language_model", layers, 4096, 11008, ["gate_proj", "up_proj"]),
    ]:
        for layer in range(depth):
            shapes |= {f"{prefix}.{layer}.{role}_proj": (width, width) for role in "qkvo"}
            shapes |= {f"{prefix}.{layer}.{role}": (inner, width) for role in gates}
            shapes[f"{prefix}.{layer}.down_proj"] = (width, inner)
    return shapes


def write_random(folder, layers, change):
    """A model in bfloat16. All share their random values, apart from a change of this relative size."""
    rng = np.random.default_rng(0)
    values = 0.02 * (rng.standard_normal(POOL, np.float32) + change * rng.standard_normal(POOL, np.float32))
    pool = (to_bf16(values).view(np.uint32) >> 16).astype("<u2")
    header = {}
    end = 0
    for name, shape in llava_shapes(layers).items():
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end + 2 * math.prod(shape)]}
        end += 2 * math.prod(shape)
    text = json.dumps(header).encode()
    folder.mkdir(parents=True)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for done in range(0, end // 2, RUN):
            start = rng.integers(POOL - RUN)
            file.write(pool[start : start + min(RUN, end // 2 - done)])
            if done % (256 * RUN) == 0:
                forget(file)
        forget(file)


def forget(file):
    """Drop a file from the system's cache, so that the next read comes from the disk."""
    file.flush()
    os.fsync(file.fileno())
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(label, program, folders):
    """Run a Python program on files that are not cached."""
    for folder in folders:
        with (folder / "model.safetensors").open("rb") as file:
            forget(file)
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, program)], stdout=subprocess.PIPE, text=True)
    first_line = process.stdout.read().partition("\n")[0]
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - start
    cpu = usage.ru_utime + usage.ru_stime
    assert status == 0, label
    print(f"{label} | {wall:.1f} s | {cpu:.1f} s of CPU | {usage.ru_maxrss / 1024:.0f} MB | {first_line}", flush=True)


READ = """import sys
buffer = bytearray(1 << 20)
for folder in sys.argv[1:]:
    with open(f"{folder}/model.safetensors", "rb", buffering=0) as file:
        while file.readinto(buffer): pass
"""
CALL = "import sif, sys; print(sif.compare(*sys.argv[1:]).finding)"


def speed(arguments):
    """Time reading a pair of models against comparing it. Two are on disk at once, and none is left."""
    print(f"{sum(map(math.prod, llava_shapes(arguments.layers).values())) / 1e9:.1f}B weights in each model")
    arguments.work.mkdir(parents=True, exist_ok=True)
    command = ["-m", "sif", "compare"]
    # Another process writes, or its memory would count in the peak of each later child.
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch, ProcessPoolExecutor(1) as writer:
        source, other = pair = [Path(scratch, name) for name in ("source", "other")]
        writer.submit(write_random, source, arguments.layers, change=0.02).result()
        writer.submit(write_random, other, arguments.layers, change=0).result()
        timed("reading both", ["-c", READ, *pair], pair)
        timed("a fine-tune", [*command, *pair], pair)
        timed("a fine-tune, from Python", ["-c", CALL, *pair], pair)
        timed("with a base", [*command, *pair, "--base", other], pair)
        shutil.rmtree(other)
        writer.submit(write_random, other, arguments.layers, change=0.02).result()
        timed("the same weights", [*command, *pair], pair)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    real = commands.add_parser("findings")
    real.add_argument("photos", type=Path, help="a folder of at least 16 photos")
    real.add_argument("--gguf", nargs="*", default=[], help="conversions of SmolVLM-256M")
    random = commands.add_parser("speed")
    random.add_argument("--layers", type=int, default=32, help="32 layers need 29 GB of disk")
    for command, job in [(real, findings), (random, speed)]:
        command.add_argument("--work", type=Path, required=True, help="a folder for the models")
        command.set_defaults(job=job)
    parsed = parser.parse_args()
    parsed.job(parsed)
