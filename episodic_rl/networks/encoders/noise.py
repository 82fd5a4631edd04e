"""Keeping many numbers that look like noise from drowning the few that move steadily.

Standardised, each would be as loud as any other. They may yet matter, so they are only damped.
"""

import jax.numpy as jnp
from jax import Array

from episodic_rl.arrays import AnyArray

ALLOWED = 2  # the variance that such numbers share. So many go untouched
# An independent draw moves by 1.0 to 1.15 deviations on average, and a rare cue by far less.
_STEADY, _INDEPENDENT = 0.8, 1.0


def gains(jump: AnyArray, deviation: AnyArray) -> Array:
    """Returns a factor for each number, given its mean absolute change from step to step."""
    noisy = jnp.clip((jump / deviation - _STEADY) / (_INDEPENDENT - _STEADY), 0, 1)
    damped = jnp.sqrt(ALLOWED / jnp.maximum(noisy.sum(), ALLOWED))
    return 1 + noisy * (damped - 1)
