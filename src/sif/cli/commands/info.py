"""`sif info`: its options, and what it prints."""

from collections import Counter
from typing import TYPE_CHECKING

import sif
from sif.cli import options as o
from sif.cli.output import as_json, bullets, line, table
from sif.reporting.text import counted

if TYPE_CHECKING:
    from sif.verification.overview import Overview


def info(path: o.SetOrRun, json: o.Json = False) -> None:
    """Say how a set or a run stands. It shows no secret."""
    (as_json if json else show)(sif.info(path))


def show(overview: "Overview") -> None:
    """The overview, a section at a time."""
    source = overview.source
    line(f"A {overview.kind} of {overview.triggers} triggers, in {overview.folder}", "bold")
    line(f"Source: {source.label}" + (f", revision {source.revision}" if source.revision else ""))
    line(f"Base: {overview.base or 'not declared'}")
    if overview.against:
        line(f"Steered against: {', '.join(overview.against)}")
    if overview.recipe:
        line(f"Recipe: {overview.recipe}")
    _show_hits(overview)
    for flaw, count in Counter(overview.flaws.values()).items():
        line(f"Flaw in {counted(count, 'trigger')}: the source's answer {flaw}.")
    for retired in overview.retired:
        line(f"Retired: {retired.who.label}, at {retired.hits} of {retired.answers}. {retired.reason}")
    for seal in overview.seals:
        stamped = ", timestamped" if seal.timestamped else ""
        covered = f"{counted(seal.triggers, 'trigger')} and {counted(seal.controls, 'control')}"
        line(f"Seal of {seal.date.date()}{stamped}, on {covered}: {seal.digest}")
    _show_exposure(overview)
    line("\nNext", "bold")
    bullets(overview.next_steps)


def _show_hits(overview: "Overview") -> None:
    rows = [("source", overview.source.label, f"{overview.source_hits}/{overview.triggers}", "")]
    for control in overview.controls:
        role = control.role if control.counts or control.role != "control" else "no control"
        rows.append((role, control.name, f"{control.hits}/{control.answers}", control.id))
    line()
    table(["role", "model", "hits", "id"], rows)
    line(f"\nAn innocent model is allowed to hit {overview.pi0:.0%} of triggers.")


def _show_exposure(overview: "Overview") -> None:
    rows: list[tuple[object, ...]] = []
    rows += [(each.date.date(), each.suspect, each.triggers, each.verdict or "-") for each in overview.tests]
    rows += [(each.date.date(), each.suspect, each.triggers, "a control") for each in overview.hosts]
    if rows:
        line()
        table(["date", "shown to", "triggers", "verdict"], rows)
    if overview.unseen is not None:
        line(f"Tests: {len(overview.tests)}. Triggers that no server or chat page has seen: {overview.unseen}.")
