"""Names for the types that pass between NumPy, JAX, envs and files. Nothing here imports JAX."""

from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Union

import numpy as np

if TYPE_CHECKING:
    import jax

AnyArray: TypeAlias = Union[np.ndarray, "jax.Array"]
Integers = TypeVar("Integers", int, np.ndarray, "jax.Array")
Same = TypeVar("Same", np.ndarray, "jax.Array")  # for code that takes either, through `xp`
Nested: TypeAlias = Any  # an element of a space: an array, or dicts and tuples of them
Tree: TypeAlias = Any  # a JAX pytree whose shape a user's module or optax decides
Saved: TypeAlias = dict[str, Any]  # part of a file: JSON values and arrays, by name
Infos: TypeAlias = dict[str, Any]  # what Gymnasium returns last
