"""Any tree of JAX arrays as a mapping that a file can hold, with each array under its path."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from episodic_rl import archive

Tree = TypeVar("Tree")


def by_path(tree: Any) -> dict[str, np.ndarray]:
    """Returns the arrays on the host, by names such as `encoder/dense/kernel`."""
    with jax.transfer_guard_device_to_host("allow"):
        return {name: np.asarray(array) for name, array in _named(tree).items()}


def restore(saved: Mapping[str, np.ndarray], like: Tree, name: str) -> Tree:
    """Inverts `by_path`, checking names, shapes and dtypes. Each array goes where its like is."""

    def placed(array: Any, leaf: Any) -> Any:
        if _is_key(leaf):
            array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
        return jax.device_put(array, leaf.sharding) if isinstance(leaf, jax.Array) else array

    leaves, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(
        structure, map(placed, archive.like(saved, _named(like), name).values(), leaves)
    )


def _named(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): (
            jax.random.key_data(leaf) if _is_key(leaf) else leaf
        )
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
