"""What the gated cores share."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.networks.cores.base import Core


def sigmoid(x: Array) -> Array:
    """The logistic function by way of tanh, which XLA evaluates faster on a CPU."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def spread_bias(core: Core, gate: int, of: int) -> np.ndarray:
    """Returns `[1, 1, of * width]` offsets that spread one gate's memory over the horizon."""
    bias = np.zeros((of, core.width), np.float32)
    bias[gate] = np.linspace(0, np.log(core.horizon), core.width)
    return bias.reshape(1, 1, -1)


def orthogonal(rng: np.random.Generator, width: int, count: int) -> np.ndarray:
    """Returns `count` random orthogonal matrices, side by side."""
    return np.hstack(list(np.linalg.qr(rng.normal(size=(count, width, width)))[0]))
