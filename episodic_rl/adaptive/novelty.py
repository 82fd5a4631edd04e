"""Directed exploration, by counting each action's tries at each hashed observation.

Counts within an episode break loops and sweep a new layout. Counts over the whole run lead to what
is hard to reach (Henaff et al. 2023). It takes NumPy arrays, which it overwrites, or JAX's.
"""

import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from episodic_rl.arrays import AnyArray, Same
from episodic_rl.policies.q_function import StepInputs
from episodic_rl.spaces import Leaf

_CELLS, _EPISODE_CELLS = 1 << 16, 1 << 12
_BITS = 32
_SCALING_STEPS = 1_000  # after these the scale of the numbers is fixed, and so are their hashes
_DISCOUNT, _STEP = 0.98, 0.5
_WORTHWHILE = 0.08  # the value below which all within reach counts as known


class Novelty(NamedTuple):
    """What `N` envs have tried.

    Attributes:
        tries: `[rows, actions]`, over the run.
        values: `[rows, actions]`. The larger of `1 / sqrt(tries)` and the discounted best value of
            what follows.
        recent: `[N, cells]`. The tries in each env's episode.
        row: `[N]`. That of each env's latest observation, by a hash that like ones share.
        cell: `[N]`. Its first cell, by a hash of its own.
        mean: Of each number that is not a category.
        variance: Likewise.
        seen: How many observations those two are of.
    """

    tries: Any
    values: Any
    recent: Any
    row: Any
    cell: Any
    mean: Any
    variance: Any
    seen: Any

    @classmethod
    def first(cls, count: int, actions: int, leaves: Sequence[Leaf]) -> "Novelty":
        """Returns the tables before any step."""
        table = max(1, _CELLS // max(2, actions)), actions
        numbers = sum(math.prod(leaf.shape) for leaf in leaves if not leaf.categorical)
        return cls(
            tries=np.zeros(table, "f"),
            values=np.ones(table, "f"),
            recent=np.zeros((count, _EPISODE_CELLS), "f"),
            row=np.zeros(count, "i"),
            cell=np.zeros(count, "i"),
            mean=np.zeros(numbers, "f"),
            variance=np.zeros(numbers, "f"),
            seen=np.zeros((), "f"),
        )

    def step(
        self, leaves: Sequence[Leaf], inputs: StepInputs, directed: AnyArray, xp: ModuleType = np
    ) -> "Novelty":
        """Counts the step that led to `inputs`. Only `directed` envs count within the episode."""
        after, codes = self._coded(leaves, inputs.obs, xp)
        row, cell = _hashed(codes, xp) % len(self.tries), _hashed(inputs.obs, xp)
        before = self.row, inputs.prev_action
        tries = _put(self.tries, before, np.float32(1), add=True)
        best = self.values[row].max(axis=1) * ~inputs.is_first
        target = xp.maximum((1 + tries[before]) ** -0.5, _DISCOUNT * best)
        values = _put(self.values, before, (1 - _STEP) * self.values[before] + _STEP * target)
        taken = np.arange(len(row)), (self.cell + inputs.prev_action) % _EPISODE_CELLS
        recent = _put(self.recent, taken, np.float32(1), add=True)
        recent *= (directed & ~inputs.is_first)[:, None]
        return after._replace(tries=tries, values=values, recent=recent, row=row, cell=cell)

    def freshest(self, allowed: Same, guided: AnyArray, led: AnyArray, xp: ModuleType = np) -> Same:
        """Narrows the allowed actions to those that this episode has taken least often here.

        Where the envs are `led` and something new is in reach, it narrows those to the most novel.
        """
        cells = (self.cell[:, None] + np.arange(allowed.shape[1], dtype="i")[None]) % _EPISODE_CELLS
        tries = xp.where(allowed, self.recent[np.c_[: len(cells)], cells], np.inf)
        least = tries == tries.min(axis=1, keepdims=True)
        values = self.values[self.row] * least
        best = values.max(axis=1, keepdims=True)
        others = xp.where(guided[:, None], least, allowed)
        return xp.where(led[:, None] & (best > _WORTHWHILE), values == best, others)

    def _coded(
        self, leaves: Sequence[Leaf], obs: Sequence[AnyArray], xp: ModuleType
    ) -> tuple["Novelty", list[AnyArray]]:
        """Returns the categories, and the side of some random planes that the numbers lie on.

        Numbers may never recur, but those sides do. This is SimHash (Tang et al. 2017).
        """
        flat = [(leaf.categorical, x.reshape(len(x), -1)) for leaf, x in zip(leaves, obs)]
        codes, after = [x for categorical, x in flat if categorical], self
        if not self.mean.size:
            return after, codes
        x = xp.hstack([x.astype("f") for categorical, x in flat if not categorical])
        gap = xp.where(x == x, x - self.mean[None], 0)
        if xp is not np or self.seen < _SCALING_STEPS:
            more = np.float32(len(x)) * (self.seen < _SCALING_STEPS)
            seen = self.seen + more
            moved = more / seen * gap.mean(axis=0)
            variance = self.variance + more / seen * ((gap**2).mean(axis=0) - self.variance)
            after = self._replace(
                mean=self.mean + moved, variance=abs(variance - moved**2), seen=seen
            )
        normals, offsets = _planes(x.shape[1])
        scaled = xp.clip(gap / (xp.sqrt(after.variance) + 1e-15)[None], -10, 10)
        return after, [*codes, scaled @ normals > offsets]


def _hashed(arrays: Sequence[AnyArray], xp: ModuleType) -> AnyArray:
    rows = [x.reshape(len(x), -1) for x in arrays]
    data = xp.hstack([(x.astype("B") if x.dtype == bool else x).view("B") for x in rows])
    return ((data * _multipliers(data.shape[1])).sum(axis=1, dtype="I") >> 8).astype("i")


@functools.cache
def _planes(numbers: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    normals = rng.standard_normal((numbers, _BITS), "f") / numbers**0.5
    return normals, rng.standard_normal((1, _BITS), "f")


@functools.cache
def _multipliers(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**32, size=(1, count), dtype="I") | 1


def _put(array: Any, index: Any, values: Any, add: bool = False) -> Any:
    if not isinstance(array, np.ndarray):
        return array.at[index].add(values) if add else array.at[index].set(values)
    if add:
        np.add.at(array, index, values)
    else:
        array[index] = values
    return array
