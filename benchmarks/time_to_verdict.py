"""How long each recipe takes to a set that is `derived` on SmolVLM-256M.

    python benchmarks/time_to_verdict.py PHOTOS --work DIR

It makes a set at each number of steps in turn, and stops at the first that is `derived`.
"""

import argparse
from pathlib import Path

from sif.cli.main import keep_freed_memory
from sif.cli.options import assignments
from sif.commands.demo import CONTROL, ONE_TILE, SOURCE
from sif.detection.verdict import ALPHA
from sif.studies.cache import StudyCache
from sif.studies.plan import Plan

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--count", type=int, default=8)
    parser.add_argument("--default", type=int, nargs="*", default=[14, 24, 48, 120], metavar="STEPS")
    parser.add_argument("--paper", type=int, nargs="*", default=[50, 100, 200, 400, 1000], metavar="STEPS")
    parser.add_argument("--shipped", action="store_true", help="with all 17 tiles")
    parser.add_argument("--setting", action="append", metavar="KEY=VALUE", help="of the default recipe")
    options = parser.parse_args()
    keep_freed_memory()
    processor = {} if options.shipped else ONE_TILE
    plan = Plan(model=SOURCE, photos=options.photos, processor=processor, count=options.count, controls=[CONTROL])
    cache = StudyCache(plan, options.work)
    print("| Recipe | Steps | Seconds | Hits | Verdict |\n|---|---|---|---|---|")
    for method, settings in {"default": assignments("--setting", options.setting), "paper": {}}.items():
        for steps in getattr(options, method):
            made = cache.study_set(method, steps=steps, **settings)
            result = made.detector.decide(made.detector.source_scores, ALPHA)
            print(
                f"| {method} | {steps} | {made.seconds:.0f} | {result.hits}/{result.queries} | {result.verdict} |",
                flush=True,
            )
            if result.verdict == "derived":
                break
