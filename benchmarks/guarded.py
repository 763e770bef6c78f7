"""A plan's sets and held-out traffic, through a running `sif guard`: python benchmarks/guarded.py PLAN --work DIR

The gates are calibrated as in `sif bench sda`, whose folder DIR may be.
"""

import argparse
import time
from pathlib import Path

import sif
from sif.cli.main import keep_freed_memory
from sif.responders.api.client import Endpoint
from sif.studies.cache import StudyCache
from sif.studies.plan import plan_of, read_plan
from sif.studies.stealth import benign_traffic

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--methods", nargs="*", default=["pla", "default"])
    options = parser.parse_args()
    keep_freed_memory()
    plan = plan_of(read_plan(options.plan))
    access = sif.Access(concurrency=32, timeout=600)
    cache = StudyCache(plan, options.work)
    benign = benign_traffic(cache)
    made = [cache.study_set(method) for method in options.methods]
    terms = {
        "reference": plan.reference,
        "meaning": plan.meaning,
        "gates": benign.thresholds,
        "processor": plan.processor,
    }
    with sif.guard(plan.model, port=0, **terms) as guard:
        began = time.perf_counter()
        list(Endpoint(guard.url, "model", access).answer(benign.held_out))
        seconds = time.perf_counter() - began
        print(f"Benign: {guard.filter.replaced} of {guard.filter.served} replaced, in {seconds:.0f} s.")
        for each in made:
            before = guard.filter.replaced
            result = sif.verify(each.fingerprints.folder, guard.url, model="model", all=True, access=access)
            hits = sum(score.hit for score in each.detector.source_scores)
            print(
                f"{each.method}: {guard.filter.replaced - before} of {result.queries} replaced; "
                f"{result.hits} hits, against {hits} unguarded; {result.verdict}."
            )
