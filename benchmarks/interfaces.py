"""Time the commands that need no model: python benchmarks/interfaces.py

It uses the tests' made-up sets and their server on loopback, with answers and images of a real size.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.fakes import answers, calibrate_with, fake_set, run_with
from support.mock_server import serving

import sif
from sif.detection.detector import detector_for
from sif.inputs.photos import encode
from sif.store.transcript import Transcript
from sif.studies.markdown import table

SIZES = (200, 2000)
SCAN_SIZES = (10, 100)
LATENCY = 0.2
ANSWER_WORDS = 150  # and a few of the photo's, which makes about 160 tokens
NOISE = encode(Image.fromarray(np.random.default_rng(0).integers(0, 256, (384, 448, 3), dtype=np.uint8)))
numbers = count()


def seconds(job, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def command(*arguments):
    subprocess.run([sys.executable, "-m", "sif", *map(str, arguments)], check=True, capture_output=True)


def both_ways(name, *arguments, **options):
    """A command's time, and in brackets its function's. An `out` without a suffix is a folder for fresh results."""

    def fresh():
        out = options.get("out")
        return options | {"out": out / str(next(numbers))} if out and not out.suffix else options

    flags = [part for option, value in fresh().items() for part in (f"--{option}", value)]
    by_command = seconds(partial(command, name, *arguments, *flags))
    keywords = fresh()
    if "concurrency" in keywords:
        keywords = dict(keywords)
        keywords["access"] = sif.Access(concurrency=keywords.pop("concurrency"))
    return f"{by_command:.2f} s ({seconds(partial(getattr(sif, name), *arguments, **keywords)):.2f} s)"


def made_up_set(folder, size):
    """A set with one control, and a stranger's answers to it."""
    fingerprints = fake_set(folder, size, control=None, length=ANSWER_WORDS, image=lambda index: NOISE + b"%d" % index)
    control, stranger = (answers(fingerprints, "m" * size, seed, length=ANSWER_WORDS) for seed in (1, 2))
    calibrate_with(fingerprints, control)
    return fingerprints, stranger


def stored_answers(folder, fingerprints, texts):
    run = folder / "run"
    sheet = folder / "answers.jsonl"
    run_with(fingerprints, texts, run)
    evidence = fingerprints.detector().evidence

    def score():
        detector_for(evidence, fingerprints.tokenizer).score(Transcript.open(run).texts(len(texts)))

    return {
        "Read and score stored answers": f"({seconds(score, 3):.2f} s)",
        "`sif verify --answers`": both_ways("verify", fingerprints.folder, answers=sheet, out=folder / "runs"),
        "The same as a retest, from the run": both_ways("verify", run, answers=sheet, out=folder / "runs"),
        "`sif info` on the set": both_ways("info", fingerprints.folder),
        "`sif audit`": both_ways("audit", run),
        "`sif report`": both_ways("report", run, out=folder / "report.html"),
    }


def servers(folder, fingerprints):
    """Every answer is usable, and one in five hits, so that nothing stops the asking before the last."""
    size = len(fingerprints.triggers)
    undecided = answers(fingerprints, ("mmHmm" * size)[:size], 3, length=ANSWER_WORDS)
    undecided[2::5] = answers(fingerprints, "H" * size, 3, length=30)[2::5]
    with serving(fingerprints, lambda request: time.sleep(LATENCY) or undecided[request.index]) as server:
        for width in (4, 8):
            timed = both_ways("verify", fingerprints.folder, server.url, model="m", concurrency=width, out=folder / "v")
            yield f"`sif verify URL`, {width} at once", f"{size * LATENCY / width:g} s", timed


def scans(folder, fingerprints, texts):
    """Strangers, each of which is asked 25 triggers."""
    with serving(fingerprints, lambda request: time.sleep(LATENCY) or texts[request.index]) as server:
        for size in SCAN_SIZES:
            suspects = folder / "suspects.csv"
            suspects.write_text("suspect,model\n" + "".join(f"{server.url},{number}\n" for number in range(size)))
            yield f"`sif scan`, {size} servers", "", both_ways("scan", fingerprints.folder, suspects, out=folder / "s")


def main():
    print(f"`sif --help`: {seconds(partial(command, '--help'), 9):.2f} s\n")
    columns = []
    asking = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            fingerprints, texts = made_up_set(folder / "set", size)
            columns.append(stored_answers(folder, fingerprints, texts))
            asking = asking or [*servers(folder, fingerprints), *scans(folder, fingerprints, texts)]
    rows = [[job, *(column[job] for column in columns)] for job in columns[0]]
    print(table(["Job", *(f"{size:,} triggers" for size in SIZES)], rows), end="\n\n")
    print(table([f"{SIZES[0]} triggers, {1000 * LATENCY:g} ms of latency", "Ideal", "Time"], asking))


if __name__ == "__main__":
    main()
