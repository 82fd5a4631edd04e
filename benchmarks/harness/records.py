"""Keeping each finished run as a line of JSON, so that a long benchmark can be continued."""

import json
import statistics
from collections.abc import Iterable
from typing import Any

from harness import processes, tables

Run = dict[str, Any]
SEEDS = 30, 31, 32  # tuning uses seeds below 20


class Records:
    """The lines of `results/NAME.jsonl`. A run has one core, or `alone` the whole machine."""

    def __init__(self, name: str, alone: bool = False) -> None:
        self.path, self._alone = tables.RESULTS / f"{name}.jsonl", alone

    def of(self, runs: Iterable[Run]) -> list[Run]:
        """Returns those of the runs that have finished, with their results."""
        text = self.path.read_text() if self.path.exists() else ""
        lines = [json.loads(line) for line in text.splitlines()]
        return [line for run in runs for line in lines if run.items() <= line.items()]

    def complete(self, runs: Iterable[Run], function: str) -> None:
        """Measures each of the others with `module:function`, the lowest seeds first."""

        def measure(run: Run, *cores: int) -> None:
            result = processes.call(function, run, cores=cores)
            with self.path.open("a") as file:
                file.write(json.dumps(run | result) + "\n")
            print(*run.values(), "->", result.get("return", "done"), flush=True)

        missing = [run for run in runs if not self.of([run])]
        if self._alone:
            for run in missing:
                measure(run, *processes.CORES)
        else:
            processes.on_each_core(measure, sorted(missing, key=lambda run: run["seed"]))


def figure(value: float) -> str:
    """Returns a score as the tables show it."""
    return f"{value:.0f}" if abs(value) >= 10 else f"{value:.3f}"


def median_and_seeds(scores: list[float]) -> list[str]:
    """Returns two cells."""
    if not scores:
        return ["not run", ""]
    return [f"**{figure(statistics.median(scores))}**", ", ".join(map(figure, scores))]
