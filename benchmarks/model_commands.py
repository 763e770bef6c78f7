"""Time the commands that run a model: python benchmarks/model_commands.py

The model is tiny and its answers are short, so the times are sif's own. A command also pays for importing torch.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import transformers

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.fakes import save_photos

import sif
from sif.local import tiny
from sif.local.seeding import seeded
from sif.responders.api.client import Endpoint
from sif.sda.traffic import Traffic

SIF = Path(sys.executable).with_name("sif")
SETTINGS = {"steps": 1, "min_tokens": 0, "answer_tokens": 4, "extra_rounds": 0}
GATES = {"perplexity": 1000, "overlap": 0.1}


def terse_model(folder):
    with seeded(folder.name):
        tiny.save_random(*tiny.llava(), folder)
    transformers.GenerationConfig(eos_token_id=[2, *range(400, 700)]).save_pretrained(folder)
    return folder


def command(*arguments):
    began = time.perf_counter()
    process = subprocess.Popen([SIF, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def call(job, *arguments, **options):
    began = time.perf_counter()
    job(*arguments, **options)
    return f"{time.perf_counter() - began:.1f} s"


def ask_all(url, photos):
    return call(list, Endpoint(url, "model", sif.Access(concurrency=32, rate=1e6)).answer(Traffic.read(photos)))


def guards(source, other, photos):
    with subprocess.Popen([SIF, "guard", source, "--reference", other, "--port", "0"], stdout=subprocess.PIPE) as proxy:
        by_command = ask_all(proxy.stdout.readline().split()[-1].decode(), photos)
        proxy.terminate()
    with sif.guard(source, reference=other, port=0, gates=GATES) as guard:
        return by_command, ask_all(guard.url, photos)


def measure(folder, count):
    source, first, second = (terse_model(folder / name) for name in ("source", "first", "second"))
    photos, one, two = save_photos(folder / "photos", count), folder / "one", folder / "two"
    flags = [f"--setting={name}={value}" for name, value in SETTINGS.items()]
    yield (
        "make",
        command("make", source, photos, "--out", one, "--count", count, "--base", "none", *flags),
        call(sif.make, source, photos, two, count=count, base="none", settings=SETTINGS),
    )
    yield "calibrate", command("calibrate", one, first), call(sif.calibrate, one, second)
    yield "verify", command("verify", one, source, "--all"), call(sif.verify, one, source, all=True)
    yield "stress", command("stress", one, "--under", "jpeg"), call(sif.stress, one, ["jpeg"])
    yield "guard", *guards(source, first, photos)
    data = photos / "data.csv"
    data.write_text("image,question,answer\n" + "".join(f"photo{at}.jpg,What is it?,bab dad\n" for at in range(count)))
    tuned = ["--data", data, "--setting", "epochs=1", "--out", folder / "tuned"]
    yield (
        "modify",
        command("modify", source, "lora", *tuned),
        call(sif.modify, source, "lora", folder / "again", data=data, settings={"epochs": 1}),
    )


if __name__ == "__main__":
    print("| Job | Size | Command | Python |\n|---|---|---|---|")
    for size in map(int, sys.argv[1:] or (200, 2000)):
        with tempfile.TemporaryDirectory() as scratch:
            for job, by_command, by_call in measure(Path(scratch), size):
                print(f"| {job} | {size} | {by_command} | {by_call} |", flush=True)
