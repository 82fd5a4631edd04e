"""Averaging what happens between two rows of metrics."""

import math
from collections.abc import Mapping
from typing import SupportsFloat

from episodic_rl.formats.columns import COLUMNS


class Tally:
    """Running means by name. `sums` is plain data, so that a checkpoint can hold it."""

    def __init__(self, sums: Mapping[str, list[float]] | None = None) -> None:
        self.sums = dict(sums or {})

    def add(self, values: Mapping[str, SupportsFloat]) -> None:
        """Counts one more of each value."""
        for name, value in values.items():
            total, count = self.sums.get(name, (0.0, 0))
            self.sums[name] = [total + float(value), count + 1]

    def row(self, **fixed: float) -> dict[str, float]:
        """Returns every column, with NaN for those that had no value, and starts afresh."""
        means = {name: total / count for name, (total, count) in self.sums.items() if count} | fixed
        self.sums = {name: [0.0, 0] for name in sorted(self.sums) if name not in COLUMNS}
        return {name: means.get(name, math.nan) for name in (*COLUMNS, *self.sums)}
