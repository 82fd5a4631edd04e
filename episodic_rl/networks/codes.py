"""Categorical observations as numbers."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.spaces import Leaf

_LEAST_CELLS = 9


def counts(leaf: Leaf) -> np.ndarray:
    """Returns how many codes each entry has."""
    return leaf.high.ravel().astype(np.int32) - leaf.low.ravel().astype(np.int32) + 1


def is_board(leaf: Leaf) -> bool:
    """Whether a leaf is many codes at once, such as a grid or a hand of cards."""
    return leaf.categorical and math.prod(leaf.shape) >= _LEAST_CELLS


def has_cells(leaf: Leaf, cells: int) -> bool:
    """Whether a leaf is a board of just so many cells, all of one kind."""
    return is_board(leaf) and math.prod(leaf.shape) == cells and not np.ptp(counts(leaf))


def one_hot(leaf: Leaf, codes: Array) -> Array:
    """Maps `[B, T, ...]` codes to `[B, T, flags]`. Entries with equal counts keep their order."""
    lead, sizes = codes.shape[:2], counts(leaf)
    codes = codes.reshape(*lead, -1).astype(jnp.int32) - leaf.low.astype(np.int32).reshape(1, 1, -1)
    groups = []
    for size in np.unique(sizes).tolist():
        group = codes if (sizes == size).all() else codes[..., np.flatnonzero(sizes == size)]
        groups.append(nn.one_hot(group, size).reshape(*lead, -1))
    return jnp.concatenate(groups, axis=-1)
