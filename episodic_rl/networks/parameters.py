"""Parameters whose first values come from NumPy.

JAX would compile a random kernel for each parameter's shape, which takes longer than a short run.
"""

import contextvars
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

_RNG: contextvars.ContextVar[Any] = contextvars.ContextVar("initialising")


def parameter(module: nn.Module, name: str, draw: Callable[[np.random.Generator], Any]) -> Any:
    """Declares a parameter of `module`. `draw` is called only when the module is initialised."""

    def first() -> np.ndarray:
        return np.asarray(draw(_RNG.get(None) or np.random.default_rng(0)), np.float32)

    return module.variable("params", name, first).value


def initialise(module: nn.Module, seed: int, inputs: Callable[[], tuple[Any, ...]]) -> Any:
    """Returns a module's parameters as NumPy arrays, compiling nothing if that is possible."""
    found = []

    def init() -> Any:
        token = _RNG.set(np.random.default_rng(seed))
        try:
            found.append(module.init(jax.random.key(seed), *inputs()).get("params", {}))
        finally:
            _RNG.reset(token)
        return found[-1]

    jax.eval_shape(init)
    if all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(found[0])):
        return found[0]
    return jax.device_get(jax.jit(lambda: init())())  # a user's core, with Flax's initialisers
