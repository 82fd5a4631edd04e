"""A tree of arrays as one vector.

Parameters travel like this because each array costs time at every jitted call, and kernels of
its own in the optimiser. Carries do because replay stores them as one vector.
"""

import math
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.arrays import AnyArray, Tree


class Flat:
    """Converts trees shaped like `template` to and from `float32`, keeping any leading axes.

    Attributes:
        shapes: The template's shapes and dtypes, with `float32` in place of `float64`.
    """

    def __init__(self, template: Tree) -> None:
        self.shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, "f" if x.dtype == np.float64 else x.dtype),
            template,
        )
        self._leaves, self._structure = jax.tree.flatten(self.shapes)
        self._sizes = [math.prod(leaf.shape) for leaf in self._leaves]
        self.size = sum(self._sizes)

    def join(self, tree: Tree, lead: tuple[int, ...] = (), xp: ModuleType = jnp) -> Array:
        """Returns `[*lead, size]`."""
        leaves = zip(jax.tree.leaves(tree), self._sizes)
        parts = [leaf.reshape(*lead, size) for leaf, size in leaves] or [xp.zeros((*lead, 0))]
        return xp.concatenate(parts, axis=-1, dtype=np.float32)

    def in_matrices(self) -> np.ndarray:
        """Returns `[size]` flags: false for the entries of vectors, such as biases."""
        return np.repeat([len(leaf.shape) > 1 for leaf in self._leaves], self._sizes)

    def split(self, vector: AnyArray, xp: ModuleType = jnp) -> Tree:
        """Inverts `join`."""
        parts = xp.split(vector, np.cumsum(self._sizes)[:-1].tolist(), axis=-1)
        lead = vector.shape[:-1]
        leaves = [p.reshape(lead + x.shape).astype(x.dtype) for p, x in zip(parts, self._leaves)]
        return jax.tree.unflatten(self._structure, leaves)
