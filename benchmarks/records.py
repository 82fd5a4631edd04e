"""Keeping each finished run as a line of JSON, so that a long benchmark can be continued."""

import json
import statistics
import sys
from collections.abc import Iterable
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


def figure(value: float) -> str:
    """Returns a score as the tables show it."""
    return f"{value:.0f}" if abs(value) >= 10 else f"{value:.3f}"


def median_and_seeds(scores: list[float]) -> list[str]:
    """Returns two cells."""
    if not scores:
        return ["not run", ""]
    return [f"**{figure(statistics.median(scores))}**", ", ".join(map(figure, scores))]
