"""Test many suspects under one α, and sum them up on one page."""

from pathlib import Path

from pydantic import BaseModel

from sif.detection.detector import with_bound
from sif.detection.verdict import ALPHA, check_alpha
from sif.errors import InputError
from sif.files import StrPath, locked, write_whole
from sif.inputs.suspects import read_suspects
from sif.progress import Progress, silent
from sif.reporting.pages import render_page
from sif.reporting.spreadsheet import as_csv
from sif.responders.api.access import Access
from sif.store.sets import FingerprintSet
from sif.verification.scanning import Scanner, ScanResult, ScanTerms, hold_to_terms
from sif.verification.testing import Examiner


class Scan(BaseModel):
    """Every suspect's result, in the table's order."""

    alpha: float  # for the whole scan
    alpha_each: float
    results: list[ScanResult]
    page: str
    table: str


def scan(
    set: StrPath,
    suspects: StrPath,
    out: StrPath,
    *,
    alpha: float = ALPHA,
    long_answers: bool = False,
    access: Access | None = None,
    progress: Progress = silent,
) -> Scan:
    """Test each row of the table `suspects` with an equal share of `alpha`. A rerun resumes, and retries errors."""
    check_alpha(alpha)
    access = access or Access()
    if access.api_key_env or access.headers or access.body:
        raise InputError("Every server would see a key, header or field given to a scan: use the api_key_env column.")
    listed = read_suspects(Path(suspects))
    fingerprints = FingerprintSet.open(set)
    detector = with_bound(fingerprints.detector(), "scan for")
    examiner = Examiner(fingerprints, detector, alpha / len(listed), scanned=len(listed))
    folder = Path(out)
    with locked(folder, f"Another `sif scan` is writing {folder}: wait for it to end."):
        terms = ScanTerms(set_id=fingerprints.set_id, alpha=alpha, suspects=len(listed), long_answers=long_answers)
        hold_to_terms(folder, terms)
        examiner.warn_of_limits()
        results = Scanner(examiner, folder, access, long_answers).scan(listed, progress)
        done = Scan(
            alpha=alpha,
            alpha_each=examiner.alpha,
            results=results,
            page=str(folder / "summary.html"),
            table=str(folder / "summary.csv"),
        )
        ranked = sorted(results, key=ScanResult.weakness)
        rows = [_row(result, folder) for result in ranked]
        page = render_page("scan.html", scan=done, rows=rows, evidence=detector.evidence, pi0=detector.pi0)
        write_whole(Path(done.page), page.encode())
        write_whole(Path(done.table), as_csv(rows))
    return done


def _row(result: ScanResult, folder: Path) -> dict[str, object]:
    run = result.run and Path(result.run).relative_to(folder).as_posix()
    return dict(result) | {"reasons": " ".join(result.reasons), "run": run}
