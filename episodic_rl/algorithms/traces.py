"""How much of the lambda-return's trace survives an exploratory action."""

import jax.numpy as jnp
from jax import Array

from episodic_rl.config import RecurrentConfig

_LEAST_KEPT = {"watkins": 0.0, "adaptive": 0.25, "peng": 1.0}
_SHARPNESS = 6.0


def trace_kept(config: RecurrentConfig, is_greedy: Array, surprise: Array) -> Array:
    """Returns the share to keep at each step.

    Args:
        config: The settings.
        is_greedy: Whether the next action was the greedy one.
        surprise: Its reward less that predicted for the greedy one, in typical rewards. The
            adaptive trace counts an action as greedy if it was rewarded alike.
    """
    alike = jnp.zeros_like(surprise)
    if config.trace == "adaptive" and (config.reward_head or config.adapt):
        alike = jnp.exp(-_SHARPNESS * jnp.abs(surprise))
    least = _LEAST_KEPT[config.trace]
    return least + (1 - least) * jnp.where(is_greedy, 1, alike)
