"""The squashing of values of Pohlen et al. 2018 and R2D2."""

import jax.numpy as jnp
from jax import Array

_SLOPE = 1e-3


def rescale(value: Array) -> Array:
    """Returns `sign(x) * (sqrt(|x| + 1) - 1) + 0.001 * x`."""
    return value / (jnp.sqrt(jnp.abs(value) + 1) + 1) + _SLOPE * value


def unrescale(squashed: Array) -> Array:
    """Inverts `rescale`, in a form that loses no digits near zero."""
    size, slope = jnp.abs(squashed), 1 + 2 * _SLOPE
    root = 2 * size / (slope + jnp.sqrt(slope**2 + 4 * _SLOPE * size))
    return jnp.sign(squashed) * root * (root + 2)
