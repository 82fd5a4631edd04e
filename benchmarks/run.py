"""Measures what an experiment has not yet recorded, and writes its tables for the manual.

    make peers
    python benchmarks/run.py suite
    python benchmarks/run.py learning --only Pong

Each run is a fresh process, and becomes one line of `results/EXPERIMENT.jsonl`. So this can be
stopped and continued. Delete lines to measure them afresh.

An experiment is a module of `experiments`, with:

    RECORDS        its finished runs
    stages()       its runs, in lists: one list is finished before the next begins
    measure(run)   what one run finds
    draw()         writes the tables, from the runs that have finished
"""

import argparse
import importlib
import json
from pathlib import Path


def main() -> None:
    names = sorted(path.stem for path in Path(__file__).with_name("experiments").glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiments", nargs="+", choices=names)
    parser.add_argument("--only", default="", help="Only the runs whose line has this text.")
    parser.add_argument("--draw-only", action="store_true", help="Measure nothing.")
    args = parser.parse_args()
    for name in args.experiments:
        experiment = importlib.import_module(f"experiments.{name}")
        for runs in [] if args.draw_only else experiment.stages():
            chosen = [run for run in runs if args.only in json.dumps(run)]
            experiment.RECORDS.complete(chosen, f"{experiment.__name__}:measure")
        experiment.draw()


if __name__ == "__main__":
    main()
