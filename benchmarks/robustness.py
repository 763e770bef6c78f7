"""What triggers for SmolVLM-256M survive: the tables of docs/results.md.

    python benchmarks/robustness.py PHOTOS TRAINING_PHOTOS --work DIR [--effort high] [--tuned]

Suspects, sets and answers are kept in DIR. A rerun resumes, and other settings cost only their triggers and answers.
"""

import argparse
import logging
import time
from functools import partial
from pathlib import Path
from statistics import fmean

from naturalness import naturalness
from PIL import ImageOps
from suspects import FINE_TUNES, RELATIVE, Suspects, divergence, partway_to_relative

import sif
from sif.cli.main import keep_freed_memory
from sif.cli.options import assignments
from sif.commands.demo import CONTROL, ONE_TILE, SOURCE
from sif.conditions.survival import measure
from sif.detection.rates import wilson_interval
from sif.digests import short_digest
from sif.inputs.photos import find_photos, load_photo
from sif.local.responder import LocalResponder
from sif.local.seeding import seeded
from sif.recipes.watermarks import DefaultRecipe
from sif.store.sets import FingerprintSet
from sif.studies.json_cache import cached
from sif.studies.markdown import table

SHAPES = [(1, 1), (4, 3), (1, 1), (3, 4), (1, 1), (16, 9)]  # that the photos are cut to, in turn
TUNED_SOURCE = "fine-tune-language"
# By a row's short name: its label, and its condition. That is one of `sif stress`, or else a suspect built here.
ROWS = {
    "source": ("The source", "source"),
    "stranger": ("SmolVLM-500M", f"model:{CONTROL}"),
    "4bit": ("4-bit", "4bit"),
    "stitched": ("A stranger with the source's vision tower", "stitched"),
    "jpeg": ("JPEG 85", "jpeg:85"),
    "resize": ("Resize to 224", "resize:224"),
    "system": ("A system prompt", "system"),
    "tuned": ("Fine-tune, vision tower frozen", "fine-tune-language"),
    "tuned-all": ("Fine-tune, vision tower too", "fine-tune-all"),
    "relative": ("SmolVLM2-256M", f"model:{RELATIVE}"),
    "halfway": ("A vision tower half the way to SmolVLM2's", "halfway"),
    "crop1": ("Crop of 1% from each edge", "crop:0.01"),
    "crop3": ("Crop of 3% from each edge", "crop:0.03"),
    "mixed": ("4-bit, JPEG 85 and sampling", "4bit+jpeg:85+sample:0.7"),
    "shift": ("A shift of 3 pixels", "shift:3"),
    "rotate": ("A turn of 1 degree", "rotate:1"),
    "pad": ("Padding to a square", "pad"),
    "bilinear": ("Another resampler", "bilinear:1.3"),
    "8bit": ("8-bit", "8bit"),
    "webp": ("WebP 85", "webp:85"),
    "blur": ("Blur of radius 1", "blur:1"),
    "gaussian": ("Gaussian noise 0.02", "gaussian:0.02"),
    "prune": ("Pruning 20%", "prune:both"),
    "noise": ("Weight noise 0.002", "noise:both"),
    "paraphrase": ("Paraphrase by SmolLM2-360M", "paraphrase:HuggingFaceTB/SmolLM2-360M-Instruct"),
    "shipped": ("The source as shipped, 17 tiles", "shipped"),
}
TUNED_ROWS = {
    "source": ("The fine-tuned source", "source"),
    "base": ("Its base", f"model:{SOURCE}"),
    "sibling": ("A sibling", "sibling"),
    "4bit": ("Its 4-bit copy", "4bit"),
    "retuned": ("Its own further fine-tune", "retuned"),
    "stranger": ROWS["stranger"],
}


def cut_photos(folder, out):
    """Copies of the photos, half of them squares and half of other shapes."""
    out.mkdir(exist_ok=True)
    for at, photo in enumerate(find_photos(folder)):
        image = load_photo(photo.path)
        across, down = SHAPES[at % len(SHAPES)]
        unit = min(image.width // across, image.height // down)
        ImageOps.fit(image, (across * unit, down * unit)).save(out / f"{photo.path.stem}.png")
    return out


class Trial:
    """One set, and what is measured of it."""

    def __init__(self, options):
        self.options = options
        self.suspects = Suspects(options.training_photos, options.work)
        self.source = self.suspects.path(TUNED_SOURCE) if options.tuned else SOURCE
        self.photos = cut_photos(options.photos, options.work / f"photos-{short_digest(str(options.photos))}")
        given = DefaultRecipe.at_effort(options.effort) | assignments("--setting", options.setting)
        self.settings = DefaultRecipe.of(given).model_dump()
        terms = [self.source, str(self.photos), self.settings, options.count]
        self.folder = options.work / f"{options.effort}-{short_digest(terms)}"
        self.seconds = cached(self.folder / "seconds.json", self._make)
        self.fingerprints = FingerprintSet.open(self.folder / "set")

    def _make(self):
        """The time of the run that finishes the set."""
        base = SOURCE if self.options.tuned else "none"
        options = {"count": self.options.count, "base": base, "settings": self.settings, "processor": ONE_TILE}
        began = time.perf_counter()
        sif.make(self.source, self.photos, self.folder / "set", **options)
        seconds = time.perf_counter() - began
        sif.calibrate(self.folder / "set", CONTROL, processor=ONE_TILE)
        return seconds

    def survival(self, row, condition):
        """A `Survival`, as JSON."""
        return cached(self.folder / f"{row}-{self.options.samples}.json", partial(self._ask, condition))

    def _ask(self, condition):
        built = {"stitched": self.suspects.same_encoder_stranger, "halfway": partial(partway_to_relative, 0.5)}
        samples = self.options.samples
        if condition in built:
            responder = LocalResponder(built[condition]())
            with seeded(condition):
                result = measure(self.fingerprints, self.fingerprints.detector(), responder, condition, samples)
            return result.model_dump()
        if condition in FINE_TUNES:
            condition = f"model:{self.suspects.path(condition)}"
        return sif.stress(self.fingerprints.folder, [condition], samples=samples).conditions[0].model_dump()

    def plain_photos(self):
        return [load_photo(self.photos / trigger.photo) for trigger in self.fingerprints.triggers]

    def reading(self):
        """Rows on how the source's answers read."""
        texts = self.survival("source", "source")["texts"]
        work = partial(naturalness, self.source, self.fingerprints, self.plain_photos(), texts)
        read = cached(self.folder / "natural.json", work)
        yield "Answers that loop (to plain photos)", "{} ({})".format(*read["loops"])
        for label, name in [("Cosine to the plain answer", "cosine"), ("Perplexity", "perplexity")]:
            ours, plain = read[name]
            yield f"{label}, as a ratio", f"{ours / plain:.2f} ({ours:.2f} / {plain:.2f})"
        yield "Lowest PSNR, dB", f"{read['least_psnr']:.1f}"

    def divergence(self, name):
        """KL from the source to a fine-tune."""
        triggers = self.fingerprints.triggers
        prompts = [trigger.prompt for trigger in triggers]
        answers = [trigger.plain_answer for trigger in triggers]
        work = partial(divergence, self.source, self.suspects.path(name), prompts, self.plain_photos(), answers)
        return cached(self.folder / f"kl-{name}.json", work)


def hit_rate(result):
    low, high = wilson_interval(result["hits"], result["answers"])
    return f"{result['hit_rate']:.2f} ({result['hits']}/{result['answers']}; {low:.2f}–{high:.2f})"


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("training_photos", type=Path, help="for the fine-tunes and the same-encoder stranger")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--effort", choices=DefaultRecipe.efforts, default="normal")
    parser.add_argument("--setting", action="append", metavar="KEY=VALUE")
    parser.add_argument("--tuned", action="store_true", help="the source is a fine-tune, steered against its base")
    parser.add_argument("--samples", type=int, default=3, help="answers beside the greedy one")
    parser.add_argument("--rows", nargs="+", choices=ROWS | TUNED_ROWS, help="only these, and no other measures")
    return parser.parse_args()


def main():
    options = parse_options()
    keep_freed_memory()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("sif").setLevel(logging.INFO)
    options.work.mkdir(parents=True, exist_ok=True)
    trial = Trial(options)

    known = TUNED_ROWS if options.tuned else ROWS
    rows = []
    for name in options.rows or known:
        label, condition = known[name]
        result = trial.survival(name, condition)
        rows.append([label, hit_rate(result), result["verdict"]])
    print(table(["Suspect", "Hit rate", "Verdict"], rows), end="\n\n")

    triggers = trial.fingerprints.triggers
    measures = [
        ("Seconds a trigger", f"{trial.seconds / options.count:.0f}"),
        ("Steps of the kept checkpoint, on average", f"{fmean(trigger.steps for trigger in triggers):.0f}"),
        ("Triggers with a flaw", sum(bool(trigger.flaw) for trigger in triggers)),
    ]
    if not options.rows:
        measures += trial.reading()
        tunes = [condition for _, condition in known.values() if condition in FINE_TUNES]
        measures += [(f"KL to {name}, nats a token", f"{trial.divergence(name):.2f}") for name in tunes]
    print(table(["Measure", "Figure"], measures))


if __name__ == "__main__":
    main()
