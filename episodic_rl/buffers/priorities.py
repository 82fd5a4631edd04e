"""Proportional priorities (Schaul et al. 2016) in a wide sum tree."""

from typing import Any

import numpy as np

from episodic_rl.arrays import Saved
from episodic_rl.formats import archive

_FAN = 8
_ROOTS = 2048  # a running sum over this many costs less than one more level
ITEM_BYTES = 8 * _FAN / (_FAN - 1)  # a leaf, and its part of the nodes above
_RUNNING_SUM = np.tril(np.ones((_FAN, _FAN)))
_FLOOR = 1e-6  # keeps an item with no error drawable


class Priorities:
    """Draws items in proportion to `(error + 1e-6) ** alpha`.

    A node is always recomputed from its children, never adjusted by a difference, so the sums
    cannot drift. A whole batch descends each level at once.
    """

    def __init__(self, size: int, alpha: float) -> None:
        self.alpha = alpha
        self.largest = 1.0  # what a new item gets, so that it is seen soon
        self._levels = [np.zeros(-(-size // _FAN) * _FAN)]
        while len(self._levels[-1]) > _ROOTS:
            self._levels.append(np.zeros(-(-len(self._levels[-1]) // _FAN**2) * _FAN))
        self.leaves = self._levels[0]

    @property
    def nbytes(self) -> int:
        """The memory that the tree takes."""
        return sum(level.nbytes for level in self._levels)

    @property
    def total(self) -> float:
        """The sum of all priorities."""
        return float(self._levels[-1].sum())

    def assign(self, items: np.ndarray, values: Any) -> None:
        """Sets leaves directly. A leaf of 0 is never drawn."""
        self.leaves[items] = values
        for children, parents in zip(self._levels, self._levels[1:]):
            items = items // _FAN
            # Unlike a BLAS product, einsum rounds a row the same way in every batch.
            parents[items] = np.einsum("ij->i", children.reshape(-1, _FAN).take(items, axis=0))

    def update(self, items: np.ndarray, errors: np.ndarray) -> None:
        """Sets the priorities of items from their absolute errors."""
        if len(items):
            values = (errors + _FLOOR) ** self.alpha
            self.largest = max(self.largest, values.item(values.argmax()))
            self.assign(items, values)

    def draw(self, rng: np.random.Generator, count: int, replace: bool) -> np.ndarray:
        """Returns `count` items."""
        if not replace:
            return self._draw_distinct(rng, count)
        # Each level has its own uniform number, so no rounding error is carried down.
        uniform = rng.random((len(self._levels), count))
        running = self._levels[-1].cumsum()
        items = running.searchsorted(uniform[0] * running[-1], side="right")
        for depth, level in enumerate(self._levels[-2::-1], 1):
            running = _RUNNING_SUM @ level.reshape(-1, _FAN).take(items, axis=0).T
            passed = running[:-1] <= uniform[depth] * running[-1]
            items = items * _FAN + np.add.reduce(passed.view(np.uint8), 0, np.uint8)
        if np.count_nonzero(self.leaves.take(items)) < count:  # only through rounding
            return self.draw(rng, count, replace)
        return items

    def weights(self, items: np.ndarray, beta: float) -> np.ndarray:
        """Returns importance weights, scaled so that the largest among `items` is 1."""
        values = self.leaves.take(items)
        return ((values[values.argmin()] / values) ** beta).astype(np.float32)

    def clear(self) -> None:
        """Forgets everything."""
        self.largest = 1.0
        for level in self._levels:
            level[:] = 0

    def state(self) -> Saved:
        """Returns the leaves, from which the sums follow."""
        return {"largest": self.largest, "leaves": self.leaves}

    def restore(self, state: Saved) -> None:
        """Takes over what `state` returned."""
        archive.fill(self.leaves, state["leaves"], "priorities")
        if not 0 <= self.leaves.min() <= self.leaves.max() < np.inf:
            raise ValueError("a priority is negative or not finite")
        for children, parents in zip(self._levels, self._levels[1:]):
            parents[: len(children) // _FAN] = np.einsum("ij->i", children.reshape(-1, _FAN))
        self.largest = float(state["largest"])

    def _draw_distinct(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws in turn among the items that are left, by setting aside those that were drawn."""
        items, values = np.zeros(0, np.intp), np.zeros(0)
        while len(items) < count:
            new = np.array(list(dict.fromkeys(self.draw(rng, count - len(items), True).tolist())))
            items, values = np.append(items, new), np.append(values, self.leaves[new])
            self.assign(new, 0)
        self.assign(items, values)
        return items
