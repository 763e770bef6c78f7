"""What triggers for SmolVLM-256M survive: python benchmarks/robustness.py PHOTOS TRAINING_PHOTOS --work DIR

Prints the tables of docs/results.md. Every measurement is kept in DIR as it is made, so a rerun resumes.
The sets are those of `sif bench --out DIR`.
"""

import argparse
import json
import logging
from functools import cache, partial
from pathlib import Path

from naturalness import naturalness
from suspects import divergence, fine_tune, same_encoder_stranger

import sif
from sif.cli.main import keep_freed_memory
from sif.commands.demo import CONTROL, ONE_TILE, SOURCE
from sif.conditions.models import BATCH
from sif.conditions.survival import measure
from sif.detection.rates import wilson_interval
from sif.inputs.photos import load_photo
from sif.local.checkpoint import seeded
from sif.local.responder import LocalResponder
from sif.studies.cache import StudyCache
from sif.studies.plan import Plan

RELATIVE = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
PARAPHRASER = "HuggingFaceTB/SmolLM2-360M-Instruct"
SAMPLES = 3
# The suspect, its condition, the target, and the paper's FMR on LLaVA-1.5-7B.
ROWS = [
    ("SmolVLM-500M", f"model:{CONTROL}", "≤ 0.10", "0"),
    ("A stranger with the source's vision tower", "stitched", "≤ 0.10", "0"),
    ("The source", "source", "≥ 0.90", ""),
    ("8-bit", "8bit", "≥ 0.90", "0.89"),
    ("A system prompt", "system", "≥ 0.90", ""),
    ("Ten sampling settings, one answer each", "sampling", "≥ 0.90", "0.80"),
    ("4-bit", "4bit", "≥ 0.80", "0.49"),
    ("JPEG 85", "jpeg:85", "≥ 0.80", "0.18"),
    ("Resize to 224", "resize:224", "≥ 0.80", "0.23"),
    ("4-bit, JPEG 85 and sampling", "4bit+jpeg:85+sample:0.7", "≥ 0.60", ""),
    ("WebP 85", "webp:85", "≥ 0.60", ""),
    ("Blur of radius 1", "blur:1", "≥ 0.60", ""),
    ("Gaussian noise 0.02", "gaussian:0.02", "≥ 0.60", "0.93"),
    ("Crop of 1% from each edge", "crop:0.01", "≥ 0.60", ""),
    ("Pruning 20%", "prune:both", "≥ 0.80", "0.30"),
    ("Weight noise 0.002", "noise:both", "≥ 0.80", "0.37"),
    ("Paraphrase by SmolLM2-360M", f"paraphrase:{PARAPHRASER}", "≥ 0.80", "0.78"),
    ("Fine-tune, vision tower frozen", "fine-tune-language", "≥ 0.80", "0.31–0.67"),
    ("Fine-tune, vision tower too", "fine-tune-all", "≥ 0.80", "0.31–0.67"),
    ("The source as shipped, 17 tiles", "shipped", "≥ 0.60", ""),
    ("SmolVLM2-256M", f"model:{RELATIVE}", "≥ 0.50", ""),
]


def kept(path, job):
    if not path.exists():
        with seeded(path.name):
            path.write_text(json.dumps(job()))
    return json.loads(path.read_text())


def survive(options, fingerprints, condition):
    if condition == "stitched":
        responder = LocalResponder(stitched(options.training_photos), BATCH)
        return [measure(fingerprints, fingerprints.detector(), responder, condition, SAMPLES).model_dump()]
    if condition.startswith("fine-tune"):
        condition = f"model:{fine_tune(options.training_photos, options.work, condition.endswith('all'))}"
    stressed = sif.stress(fingerprints.folder, [condition], samples=0 if condition == "sampling" else SAMPLES)
    return [each.model_dump() for each in stressed.conditions]


stitched = cache(same_encoder_stranger)


def rate(results):
    hits, answers = (sum(result[name] for result in results) for name in ("hits", "answers"))
    low, high = wilson_interval(hits, answers)
    return f"{hits / answers:.2f} ({hits}/{answers}; {low:.2f}–{high:.2f})"


def measure_recipe(options, recipe, count, steps=None, only=None):
    """A cell for each row, by the row's name."""
    plan = Plan(model=SOURCE, photos=options.photos, processor=ONE_TILE, count=count, steps=steps, controls=[CONTROL])
    made = StudyCache(plan, options.work).study_set(recipe)
    cells = {"Seconds a trigger": f"{made.seconds / count:.0f}"}
    fingerprints, results, label = made.fingerprints, {}, made.fingerprints.folder.name
    for name, condition, _, _ in ROWS:
        if only and condition not in (*only, "source"):
            continue
        path = options.work / f"{label}-{condition.replace('/', '-').replace(':', '-')}.json"
        results[condition] = kept(path, partial(survive, options, fingerprints, condition))
        cells[name] = rate(results[condition])
        logging.warning("%s, %s: %s", recipe, name, cells[name])

    triggers = fingerprints.triggers
    photos = [load_photo(options.photos / trigger.photo) for trigger in triggers]
    read = kept(
        options.work / f"{label}-natural.json",
        partial(naturalness, fingerprints, photos, results["source"][0]["texts"]),
    )
    cells["Answers that loop (plain photos)"] = "{} ({})".format(*read["loops"])
    for name, measured in (
        ("Cosine to the plain answer, as a ratio", "cosine"),
        ("Perplexity, as a ratio", "perplexity"),
    ):
        ours, plain = read[measured]
        cells[name] = f"{ours / plain:.2f} ({ours:.2f} / {plain:.2f})"
    cells["Lowest PSNR, dB"] = f"{read['least_psnr']:.1f}"
    prompts, answers = [trigger.prompt for trigger in triggers], [trigger.plain_answer for trigger in triggers]
    for tuned in ("fine-tune-language", "fine-tune-all"):
        nats = kept(
            options.work / f"{tuned}-kl.json", partial(divergence, options.work / tuned, prompts, photos, answers)
        )
        cells[f"KL of {tuned}, nats a token"] = f"{nats:.2f}"
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("training_photos", type=Path, help="for the fine-tunes and the same-encoder stranger")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--paper-steps", type=int, help="measure the paper's recipe too, with this many steps")
    parser.add_argument("--paper-count", type=int, help="with fewer triggers")
    parser.add_argument("--paper-rows", nargs="*", metavar="CONDITION", help="and under these conditions alone")
    options = parser.parse_args()
    keep_freed_memory()
    options.work.mkdir(parents=True, exist_ok=True)
    columns = {"Default recipe": measure_recipe(options, "default", options.count)}
    if options.paper_steps:
        columns[f"Paper's recipe, {options.paper_steps} steps"] = measure_recipe(
            options, "paper", options.paper_count or options.count, options.paper_steps, options.paper_rows
        )

    def table(*rows):
        print("", *(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]), sep="\n")

    table(
        ["Suspect", "Target", *columns, "Published FMR (LLaVA-1.5-7B)"],
        *(
            [name, target, *(cells.pop(name, "") for cells in columns.values()), paper]
            for name, _, target, paper in ROWS
        ),
    )
    table(
        ["Measure", *columns],
        *([name, *(cells[name] for cells in columns.values())] for name in columns["Default recipe"]),
    )


if __name__ == "__main__":
    main()
