"""Time the commands that need no model: python benchmarks/interfaces.py

It uses the tests' made-up sets and their server on loopback, with answers and images of a real size.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.fakes import answers, calibrate_with, fake_set, run_with
from support.mock_server import serving

import sif
from sif.detection.detector import Detector
from sif.inputs.photos import encode
from sif.store.transcript import Transcript

LATENCY, ANSWER_WORDS = 0.2, 160
NOISE = encode(Image.fromarray(np.random.default_rng(0).integers(0, 256, (384, 448, 3), dtype=np.uint8)))


def timed(name, job, repeats=3):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - began)
    print(f"| {name} | {statistics.median(seconds):.2f} s |", flush=True)


def command(*arguments):
    subprocess.run([Path(sys.executable).with_name("sif"), *map(str, arguments)], check=True, capture_output=True)


def measure(folder, count):
    fingerprints = fake_set(
        folder / "set", count, control=None, length=ANSWER_WORDS, image=lambda at: NOISE + b"%d" % at
    )
    control, texts = (answers(fingerprints, "m" * count, seed, length=ANSWER_WORDS) for seed in (1, 2))
    calibrate_with(fingerprints, control)
    run_with(fingerprints, texts, folder / "run")
    evidence = fingerprints.detector().evidence

    def score():
        Detector(evidence, fingerprints.tokenizer).score(Transcript.open(folder / "run").texts(count))

    timed(f"Read and score {count} stored answers", score)
    timed(
        f"`sif verify --answers`, {count}",
        lambda: command("verify", folder / "set", "--answers", folder / "answers.jsonl"),
        1,
    )
    timed(f"`sif audit`, {count}", lambda: command("audit", folder / "run"))
    timed(f"`sif.audit`, {count}", lambda: sif.audit(folder / "run"))
    timed(f"`sif report`, {count}", lambda: command("report", folder / "run", "--out", folder / "report.html"))
    return fingerprints, texts


def measure_server(fingerprints, texts):
    with serving(fingerprints, lambda request: time.sleep(LATENCY) or texts[request.index]) as server:
        for width in (4, 8):
            what = f"{len(texts)} triggers, {width} at once (ideal {len(texts) * LATENCY / width:g} s)"
            target, access = (fingerprints.folder, server.url), sif.Access(concurrency=width)
            timed(
                f"`sif verify URL`, {what}",
                lambda t=target, w=width: command("verify", *t, "--model", "m", "--concurrency", w),
            )
            timed(f"`sif.verify`, {what}", lambda t=target, a=access: sif.verify(*t, model="m", access=a), 1)


if __name__ == "__main__":
    print("| Job | Time |\n|---|---|")
    timed("`sif --help`", lambda: command("--help"), 9)
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        measure_server(*measure(Path(small), 200))
        measure(Path(large), 2000)
