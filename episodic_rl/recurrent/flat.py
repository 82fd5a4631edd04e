"""A tree of arrays as one vector.

Parameters travel like this because each array costs time at every jitted call, and a kernel of
its own in the optimiser. Carries do because replay stores them as one vector.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class Flat:
    """Converts trees shaped like `template` to and from `float32`, keeping any leading axes."""

    def __init__(self, template: Any) -> None:
        leaves, self._structure = jax.tree.flatten(template)
        self._kinds = [(x.shape, "f" if x.dtype == np.float64 else x.dtype) for x in leaves]
        self._sizes = [math.prod(leaf.shape) for leaf in leaves]
        self.size = sum(self._sizes)

    def join(self, tree: Any, lead: tuple[int, ...] = (), xp: Any = jnp) -> Any:
        """Returns `[*lead, size]`."""
        leaves = zip(jax.tree.leaves(tree), self._sizes)
        parts = [leaf.reshape(*lead, size) for leaf, size in leaves] or [xp.zeros((*lead, 0))]
        return xp.concatenate(parts, axis=-1, dtype=np.float32)

    def in_matrices(self) -> np.ndarray:
        """Returns `[size]` flags: false for the entries of vectors, such as biases."""
        return np.repeat([len(shape) > 1 for shape, _ in self._kinds], self._sizes)

    def split(self, vector: Any, xp: Any = jnp) -> Any:
        """Inverts `join`."""
        parts = xp.split(vector, np.cumsum(self._sizes)[:-1].tolist(), axis=-1)
        lead = vector.shape[:-1]
        leaves = [
            p.reshape(lead + shape).astype(kind) for p, (shape, kind) in zip(parts, self._kinds)
        ]
        return jax.tree.unflatten(self._structure, leaves)
