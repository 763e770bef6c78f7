"""What each command prints on standard output."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sif.reporting.text import harmless, marked_pieces

if TYPE_CHECKING:
    from sif.commands.audit import Audit
    from sif.commands.demo import Demo
    from sif.commands.seal import Sealed
    from sif.commands.stress import Stress
    from sif.detection.verdict import Verdict
    from sif.detection.watermark import Score
    from sif.making.summary import Made
    from sif.studies.bench import Benched
    from sif.verification.controls import Calibration

MEANINGS = {
    "derived": "The suspect shares the source's lineage. This does not show who copied whom, and is not legal proof.",
    "inconclusive": "This neither links the suspect to the source nor clears it:",
    "no evidence": "Nothing links the suspect to the source. That is not proof of innocence.",
}


def line(text: str = "", style: str = "") -> None:
    Console(soft_wrap=True).print(Text(harmless(text), style))


def bullets(items: Iterable[str]) -> None:
    for item in items:
        line(f"- {item}")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(harmless(str(cell))) for cell in row))
    Console().print(grid)


def as_json(result: BaseModel) -> None:
    print(json.dumps(result.model_dump(mode="json")))


def made(result: "Made") -> None:
    table(
        ["id", "photo", "green", "counted", "hit", "z", "steps", "flaw"],
        (
            (
                each.id,
                each.photo,
                "-" if each.green is None else each.green,
                "-" if each.distinct is None else each.distinct,
                "yes" if each.hit else "no",
                "-" if each.z is None else f"{each.z:.1f}",
                each.steps,
                each.flaw or "",
            )
            for each in result.triggers
        ),
    )
    line(f"\nThe source hits {result.hits} of the {len(result.triggers)} triggers in {result.set}. Keep it secret.")
    bullets(result.advice)


def verdict(result: "Verdict") -> None:
    line(f"Verdict: {result.verdict}", "bold")
    fmr = "" if result.fmr is None else f"; the paper's FMR {result.fmr:.2f}"
    bound = "" if result.p_bound is None else f"; p_bound {result.p_bound:.2g}, alpha {result.alpha:g}"
    line(f"{result.hits} hits in {result.queries} answers{bound}{fmr}.")
    line(MEANINGS[result.verdict])
    bullets(result.reasons)
    line(f"Run: {result.run}")


def calibration(result: "Calibration") -> None:
    line(f"{result.control} hits {result.hits} of {result.queries} triggers. Innocent models may hit {result.pi0:.0%}.")


def sealed(result: "Sealed") -> None:
    line(result.digest)


def audit(result: "Audit") -> None:
    if result.problems:
        line("The audit failed. Do not rely on the verdict below:", "bold red")
        bullets(result.problems)
    line(f"Suspect: {result.suspect}")
    verdict(result)
    line(f"Run digest: {result.run_digest}")
    seal = result.seal
    line(f"Seal: {seal.digest}, dated {seal.date:%Y-%m-%d %H:%M} UTC by {seal.dated_by}" if seal else "Seal: unsealed")
    bullets(result.notes)
    line("This audit cannot prove:")
    bullets(result.cannot_prove)


def wrote(path: Path) -> None:
    line(f"Wrote {path}.")


def stress(result: "Stress") -> None:
    table(
        ["condition", "hits", "rate (95%)", "FMR", "verdict", "queries"],
        (
            (
                each.condition,
                f"{each.hits}/{each.answers}",
                f"{each.hit_rate:.2f} ({each.interval[0]:.2f}-{each.interval[1]:.2f})",
                "-" if each.fmr is None else f"{each.fmr:.2f}",
                each.verdict,
                each.queries,
            )
            for each in result.conditions
        ),
    )
    line(f"\nAn innocent model is allowed a hit rate of {result.pi0:.2f}. Figure: {result.figure}")


def bench(result: "Benched") -> None:
    line(f"{result.markdown}\nWrote {result.page}, {result.figure} and {len(result.records)} records.")


def demo(result: "Demo") -> None:
    made(result.made)
    line(f"\nWhat the source says of {result.photo}, with green words in [brackets]:", "bold")
    table(["The photo", "Its trigger"], [(_marked(result.plain_answer), _marked(result.trigger_answer))])
    line("\nThe source, SmolVLM-256M", "bold")
    verdict(result.source)
    line("\nAn unrelated model, SmolVLM-500M", "bold")
    verdict(result.control)
    line(f"\nPhotos beside their triggers: {result.contact_sheet}\nA report on the source: {result.report}")


def _marked(score: "Score") -> Text:
    return Text.assemble(*((f"[{text}]", "bold green") if green else text for text, green in marked_pieces(score)))
