"""Categorical observations as numbers."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.spaces import Leaf


def sizes_of(leaf: Leaf) -> np.ndarray:
    """Returns how many categories each entry has."""
    return leaf.high.ravel().astype(np.int32) - leaf.low.ravel().astype(np.int32) + 1


def has_cells(leaf: Leaf, cells: int) -> bool:
    """Whether a grid has just so many cells, all of one kind."""
    return math.prod(leaf.shape) == cells and not np.ptp(sizes_of(leaf))


def widths(leaf: Leaf) -> tuple[int, int]:
    """Returns the width of a grid's one-hot part, and of the counts after it."""
    return int(sizes_of(leaf).sum()), int(np.unique(sizes_of(leaf)).sum())


def encode(leaf: Leaf, values: Array, counted: bool) -> Array:
    """Makes `[B, T, ...]` categories one-hot and, if `counted`, appends how often each occurs.

    A count is the same wherever on a grid a thing is, so what the thing means is learned once.
    Entries with equally many categories are taken to be of one kind, and keep their order.
    """
    lead, sizes = values.shape[:2], sizes_of(leaf)
    index = values.reshape(*lead, -1).astype("i") - leaf.low.astype("i").reshape(1, 1, -1)
    kinds = []
    for size in np.unique(sizes).tolist():
        kind = index if (sizes == size).all() else index[..., np.flatnonzero(sizes == size)]
        kinds.append(nn.one_hot(kind, size, dtype=jnp.float32))
    counts = [kind.sum(axis=2) for kind in kinds] if counted else []
    return jnp.concatenate([kind.reshape(*lead, -1) for kind in kinds] + counts, axis=-1)


def by_cell(leaf: Leaf, encoded: Array) -> Array:
    """Returns the one-hot part of an encoded grid of one kind, as `[B, T, categories, cells]`."""
    one_hot = encoded[..., : widths(leaf)[0]]
    return one_hot.reshape(*one_hot.shape[:2], math.prod(leaf.shape), -1).swapaxes(2, 3)
