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


def widths(leaf: Leaf) -> tuple[int, int]:
    """Returns how many flags `encode` gives, and how many tallies after them."""
    sizes = counts(leaf)
    return int(sizes.sum()), int(np.unique(sizes).sum()) if is_board(leaf) else 0


def encode(leaf: Leaf, codes: Array) -> Array:
    """Maps `[B, T, ...]` codes to one-hot flags and, for a board, a tally of each code.

    A tally is the same wherever on the board a thing is, so what the thing means is learned once.
    Entries with equal counts are taken to be of one kind, and keep their order.
    """
    lead, sizes = codes.shape[:2], counts(leaf)
    codes = codes.reshape(*lead, -1).astype(jnp.int32) - leaf.low.astype(np.int32).reshape(1, 1, -1)
    kinds = []
    for size in np.unique(sizes).tolist():
        kind = codes if (sizes == size).all() else codes[..., np.flatnonzero(sizes == size)]
        kinds.append(nn.one_hot(kind, size, dtype=jnp.float32))
    tallies = [kind.sum(axis=2) for kind in kinds] if is_board(leaf) else []
    return jnp.concatenate([kind.reshape(*lead, -1) for kind in kinds] + tallies, axis=-1)


def by_cell(leaf: Leaf, encoded: Array) -> Array:
    """Returns the flags of an encoded board of one kind, as `[B, T, codes, cells]`."""
    flags = encoded[..., : widths(leaf)[0]]
    return flags.reshape(*flags.shape[:2], math.prod(leaf.shape), -1).swapaxes(2, 3)
