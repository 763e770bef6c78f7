"""Each command parses its options, calls its function in `sif`, and prints the result."""

import ctypes
import io
import logging
import os
import platform
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sif
from sif.cli import options as o
from sif.responders.api.access import Access

app = typer.Typer(
    help="Tell whether a service runs a copy of your open-weights vision-language model.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
ALPHA = 1e-4  # repeated here so that --help imports nothing heavy; a test holds the two together


def _run(job: Callable[..., Any], printer: str, json: bool, *args: Any, **options: Any) -> Any:
    """Call a job under a progress display, and print its result."""
    from sif.cli import results
    from sif.cli.terminal import showing_progress

    with showing_progress() as progress:
        result = job(*args, progress=progress, **options)
    getattr(results, "as_json" if json else printer)(result)
    return result


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the demo keeps its files.")] = Path("sif-demo"),
) -> None:
    """Watch the whole story on a small real model."""
    _run(sif.demo, "demo", False, out)


@app.command()
def make(
    model: o.LocalModel,
    out: Annotated[Path, Option(metavar="SET", help="The set to make, resume or grow.")],
    photos: Annotated[Path | None, Argument(metavar="PHOTOS", help="A folder of photos.")] = None,
    count: Annotated[int | None, Option(metavar="N", help="Triggers in all. [default: one a photo, up to 200]")] = None,
    recipe: Annotated[str | None, Option(metavar="NAME", help="default, paper, or a baseline such as pla.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Gradient steps for each trigger.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Fixes photos, prompts and optimiser; never the key.")] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="A master key: 64 hex digits, or 32 bytes.")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="Your own prompts, one a line.")] = None,
    pairs: Annotated[Path | None, Option(metavar="FILE", help="A baseline's questions and targets.")] = None,
    min_tokens: Annotated[int | None, Option(metavar="N", help="Skip photos with shorter plain answers.")] = None,
    control: Annotated[list[str] | None, Option(metavar="MODEL", help="An unrelated model to calibrate with.")] = None,
    setting: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Any other setting of the recipe.")] = None,
    processor: o.Processor = None,
    batch: Annotated[int, Option(metavar="N", help="Triggers made at once.")] = 8,
    workers: o.Workers = None,
    ray: o.Ray = None,
    gpus: Annotated[int, Option(metavar="N", help="GPUs for each worker.")] = 1,
    json: o.Json = False,
) -> None:
    """Turn photos into secret triggers for a model."""
    _run(
        sif.make, "made", json, model, photos, out,
        count=count, recipe=recipe, steps=steps, seed=seed, key=key, prompts=prompts, min_tokens=min_tokens,
        controls=control or [], settings=o.assignments("--setting", setting),
        processor=o.assignments("--processor", processor), pairs=pairs,
        batch=batch, workers=workers, ray=ray, gpus=gpus,
    )  # fmt: skip


@app.command()
def calibrate(
    set: o.Set,
    control: Annotated[str, Argument(metavar="CONTROL", help="A hub id, a folder, or a server's base URL.")],
    model: o.Model = None,
    processor: o.Processor = None,
    api_key_env: o.ApiKeyEnv = None,
    header: o.Header = None,
    body: o.Body = None,
    drop: o.Drop = None,
    concurrency: o.Concurrency = Access.concurrency,
    rate: o.Rate = Access.rate,
    pace: o.Pace = Access.pace,
    timeout: o.Timeout = Access.timeout,
    attempts: o.Attempts = Access.attempts,
    json: o.Json = False,
) -> None:
    """Store an unrelated model's answers in a set."""
    access = o.access(api_key_env, header, body, drop, concurrency, rate, pace, timeout, attempts)
    overrides = o.assignments("--processor", processor)
    _run(sif.calibrate, "calibration", json, set, control, model=model, processor=overrides, access=access)


@app.command()
def verify(
    set: o.Set,
    suspect: Annotated[
        str | None, Argument(metavar="[SUSPECT]", help="A hub id, a folder, or a server's base URL.")
    ] = None,
    answers: Annotated[Path | None, Option(metavar="FILE", help="Decide from a filled sheet, or JSON Lines.")] = None,
    all: Annotated[bool, Option("--all", help="Ask every trigger, even after `derived`.")] = False,
    alpha: o.Alpha = ALPHA,
    out: Annotated[Path | None, Option(metavar="RUN", help="Where to store the run. [default: in the set]")] = None,
    cover: Annotated[Path | None, Option(metavar="PHOTOS", help="Mix in ordinary queries on these photos.")] = None,
    cover_ratio: Annotated[float, Option(metavar="N", help="Ordinary queries for each trigger, on average.")] = 1,
    json: o.Json = False,
    processor: o.Processor = None,
    model: o.Model = None,
    api_key_env: o.ApiKeyEnv = None,
    header: o.Header = None,
    body: o.Body = None,
    drop: o.Drop = None,
    concurrency: o.Concurrency = Access.concurrency,
    rate: o.Rate = Access.rate,
    pace: o.Pace = Access.pace,
    timeout: o.Timeout = Access.timeout,
    attempts: o.Attempts = Access.attempts,
) -> None:
    """Ask a suspect, score its answers, and decide."""
    _run(
        sif.verify, "verdict", json, set, suspect,
        answers=answers, model=model, all=all, alpha=alpha, out=out, cover=cover, cover_ratio=cover_ratio,
        processor=o.assignments("--processor", processor),
        access=o.access(api_key_env, header, body, drop, concurrency, rate, pace, timeout, attempts),
    )  # fmt: skip


@app.command()
def export(set: o.Set, out: Annotated[Path, Option(metavar="DIR", help="Where to write them.")]) -> None:
    """Write images and a sheet, for a chat page."""
    sheet = sif.export(set, out)
    print(f"Wrote {sheet}. Ask each row in a new chat, paste in its first answer, then run `sif verify --answers`.")


@app.command()
def seal(
    set: o.Set,
    tsa: Annotated[str | None, Option(metavar="URL", help="An RFC 3161 authority to timestamp the seal.")] = None,
    alpha: o.Alpha = ALPHA,
    json: o.Json = False,
) -> None:
    """Print a digest to publish before the model's release."""
    from sif.cli import results
    from sif.cli.terminal import say

    sealed = sif.seal(set, tsa=tsa, alpha=alpha)
    stamped = f", timestamped {sealed.timestamp:%Y-%m-%d %H:%M} UTC" if sealed.timestamp else ""
    say(f"Sealed {sealed.triggers} triggers and {sealed.controls} controls{stamped}. Publish this digest:")
    (results.as_json if json else results.sealed)(sealed)


@app.command()
def audit(
    run: o.Run,
    seal: Annotated[str | None, Option(metavar="DIGEST", help="The digest that the owner published.")] = None,
    tsa_cert: Annotated[Path | None, Option(metavar="FILE", help="The timestamp authority's root, in PEM.")] = None,
    json: o.Json = False,
) -> None:
    """Recheck a run as a third party."""
    from sif.cli import results

    checked = sif.audit(run, seal=seal, tsa_cert=tsa_cert)
    (results.as_json if json else results.audit)(checked)
    if checked.problems:
        raise sif.InputError(f"The audit failed. {checked.problems[0]}")


@app.command()
def report(
    run: o.Run,
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    images: Annotated[bool, Option("--images", help="Show the trigger images, which are secrets.")] = False,
) -> None:
    """Write a run as one page for a non-specialist."""
    print(f"Wrote {sif.report(run, out, images=images)}.")


@app.command()
def stress(
    set: o.Set,
    under: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="Such as 4bit+jpeg:85. [default: the usual]")
    ] = None,
    samples: Annotated[int, Option(metavar="N", help="More answers to each trigger, at temperature 0.7.")] = 0,
    figure: Annotated[Path | None, Option(metavar="FILE", help="The picture. [default: SET/stress.png]")] = None,
    source: Annotated[str | None, Option(metavar="MODEL", help="Where the source is now, if it has moved.")] = None,
    paraphrase_model: Annotated[
        str | None, Option(metavar="NAME", help="The model's name, for paraphrase:URL.")
    ] = None,
    paraphrase_prompt: Annotated[str | None, Option(metavar="TEXT", help="The request, with {text} in it.")] = None,
    api_key_env: o.ApiKeyEnv = None,
    gate: o.Gate = None,
    traffic: o.Traffic = None,
    meaning: o.Meaning = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """See what a set survives, before relying on it."""
    _run(
        sif.stress, "stress", json, set, under or [],
        samples=samples, figure=figure or set / "stress.png", source=source, paraphrase_model=paraphrase_model,
        paraphrase_prompt=paraphrase_prompt, access=Access(api_key_env), seed=seed,
        gates=o.gates(gate), traffic=traffic, meaning=meaning,
    )  # fmt: skip


@app.command()
def modify(
    model: o.LocalModel,
    change: Annotated[
        str, Argument(metavar="CHANGE", help="4bit, 8bit, prune[:LAYERS], noise[:LAYERS], finetune or lora.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to save the copy.")],
    data: Annotated[Path | None, Option(metavar="FILE", help="CSV or JSON Lines of image, question, answer.")] = None,
    train_vision: Annotated[bool, Option("--train-vision", help="Train the vision tower too.")] = False,
    setting: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A training setting.")] = None,
    processor: o.Processor = None,
    seed: o.Seed = 0,
) -> None:
    """Save a quantised, pruned, noised or fine-tuned copy."""
    _run(
        sif.modify, "wrote", False, model, change, out,
        data=data, train_vision=train_vision, settings=o.assignments("--setting", setting),
        processor=o.assignments("--processor", processor), seed=seed,
    )  # fmt: skip


@app.command()
def guard(
    upstream: Annotated[str, Argument(metavar="UPSTREAM", help="A hub id, a folder, or a server's base URL.")],
    reference: o.Reference = None,
    port: Annotated[int, Option(metavar="P", help="Where to listen.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="The guard asks for no key.")] = "127.0.0.1",
    gate: o.Gate = None,
    traffic: o.Traffic = None,
    meaning: o.Meaning = None,
    processor: o.Processor = None,
    model: o.Model = None,
    api_key_env: o.ApiKeyEnv = None,
    header: o.Header = None,
    body: o.Body = None,
    drop: o.Drop = None,
    concurrency: o.Concurrency = Access.concurrency,
) -> None:
    """Serve a model behind a thief's filter (SDA)."""
    from sif.cli.terminal import say, showing_progress

    with ExitStack() as held:
        with showing_progress() as progress:
            serving = sif.guard(
                upstream, reference=reference, port=port, host=host, model=model, gates=o.gates(gate), traffic=traffic,
                meaning=meaning, processor=o.assignments("--processor", processor),
                access=o.access(api_key_env, header, body, drop, concurrency), progress=progress,
            )  # fmt: skip
            running = held.enter_context(serving)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            print(f"Serving at {running.url}", flush=True)
            threading.Event().wait()
    say(f"Replaced {running.filter.replaced} of {running.filter.served} answers.")


@app.command()
def bench(
    study: Annotated[
        str,
        Argument(
            metavar="STUDY",
            help="perplexity, modifications, sda, variations, reliability, rfo, weights, noise or budget.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Studies share what they keep here.")],
    plan: Annotated[Path | None, Option(metavar="FILE.toml", help="The options below override it.")] = None,
    quick: Annotated[bool, Option("--quick", help="Try the study on tiny random models.")] = False,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help="A hub id or a folder.")] = None,
    photos: Annotated[Path | None, Option(metavar="DIR", help="To make triggers from.")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="One a line.")] = None,
    method: Annotated[list[str] | None, Option(metavar="RECIPE", help="Repeatable. [default: the study's]")] = None,
    suspect: Annotated[list[str] | None, Option(metavar="CONDITION", help="As in `sif stress`. Repeatable.")] = None,
    control: Annotated[list[str] | None, Option(metavar="MODEL", help="An unrelated model. Repeatable.")] = None,
    count: Annotated[int | None, Option(metavar="N", help="Triggers in a set. [default: 200]")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="For every method. [default: each one's own]")] = None,
    repeats: Annotated[int | None, Option(metavar="N", help="Runs, for a mean and a spread. [default: 1]")] = None,
    setting: Annotated[list[str] | None, Option(metavar="RECIPE.KEY=VALUE", help="A method's setting.")] = None,
    reference: o.Reference = None,
    traffic: o.Traffic = None,
    judge: Annotated[str | None, Option(metavar="URL", help="A server to judge with. It sees the triggers.")] = None,
    judge_model: o.Model = None,
    api_key_env: o.ApiKeyEnv = None,
    processor: o.Processor = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
    json: o.Json = False,
) -> None:
    """Rerun one of the paper's tables, on any model."""
    _run(
        sif.bench, "bench", json, study, out,
        plan=plan, quick=quick, model=model, photos=photos, prompts=prompts, methods=method, controls=control,
        suspects={name: name for name in suspect or []}, count=count, steps=steps, repeats=repeats,
        settings=o.by_recipe(setting), reference=reference, traffic=traffic, judge=judge, judge_model=judge_model,
        judge_key_env=api_key_env, processor=o.assignments("--processor", processor), workers=workers, ray=ray,
    )  # fmt: skip


@app.callback()
def _prepare() -> None:
    from sif.cli.terminal import Notes

    notes = logging.getLogger("sif")
    notes.handlers, notes.level, notes.propagate = [Notes()], logging.INFO, False
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    keep_freed_memory()
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def keep_freed_memory() -> None:
    """Mapping it afresh is a seventh of a CPU step. This holds for the whole process, so the library leaves it."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(parameter, value)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name or an answer may not fit the terminal's encoding
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="sif", standalone_mode=False))
    except typer.TyperException as error:
        message, status = f"{error.format_message()} See `sif --help`.", 2
    except sif.SifError as error:
        message, status = str(error), 2 if isinstance(error, sif.InputError) else 1
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        message, status = (
            f"Cannot write {error.filename2 or error.filename} ({error.strerror}): choose another place.",
            2,
        )
    except OSError as error:
        message, status = f"{error}.", 1
    from sif.cli.terminal import say

    say(f"sif: {message}")
    sys.exit(status)
