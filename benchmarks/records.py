"""Keeping each finished run as a line of JSON, so that a long benchmark can be continued."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterable
from typing import Any

import processes
import tables

Run = dict[str, Any]


class Records:
    """The lines of `results/NAME.jsonl`. Delete some to measure them afresh."""

    def __init__(self, name: str) -> None:
        self.path = tables.RESULTS / f"{name}.jsonl"

    def of(self, runs: Iterable[Run]) -> list[Run]:
        """Returns those of the runs that have finished, with their results."""
        text = self.path.read_text() if self.path.exists() else ""
        lines = [json.loads(line) for line in text.splitlines()]
        return [line for run in runs for line in lines if run.items() <= line.items()]

    def complete(self, runs: Iterable[Run]) -> None:
        """Has the running script `--measure` each of the others, the lowest seeds first."""

        def measure(run: Run, core: int) -> None:
            result = processes.run([sys.argv[0], "--measure", json.dumps(run)], [core])
            with self.path.open("a") as file:
                file.write(json.dumps(run | result) + "\n")
            print(*run.values(), "->", result["return"], flush=True)

        missing = [run for run in runs if not self.of([run])]
        processes.on_each_core(measure, sorted(missing, key=lambda run: run["seed"]))


def command_line(
    about: str, measure: Callable[[Run], Run], names: Iterable[str] = ()
) -> argparse.Namespace:
    """Returns a script's flags. A child of `Records.complete` measures its run, and exits."""
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    if names:
        parser.add_argument("--table", choices=list(names), action="append", help="Default: all.")
    parser.add_argument("--draw-only", action="store_true")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print("\n" + json.dumps(measure(args.measure)))  # PyBullet leaves its own line open
        sys.exit()
    return args


def figure(value: float) -> str:
    """Returns a score as the tables show it."""
    return f"{value:.0f}" if abs(value) >= 10 else f"{value:.3f}"


def median_and_seeds(scores: list[float]) -> list[str]:
    """Returns two cells."""
    if not scores:
        return ["not run", ""]
    return [f"**{figure(statistics.median(scores))}**", ", ".join(map(figure, scores))]
