"""The linear recurrent unit (Orvieto et al. 2023)."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.networks.cores.base import Core
from episodic_rl.networks.cores.scans import linear_scan
from episodic_rl.networks.layers import Dense
from episodic_rl.networks.parameters import parameter


class LRU(Core):
    """Complex modes that each turn and fade at a learned rate.

    The phases start evenly spaced, so the state begins as a Fourier transform of the recent past,
    from which any one lag can be read linearly. An eighth do not turn, and so start as counters.
    """

    def initial_carry(self, batch_size: int) -> Array:
        return jnp.zeros((batch_size, 2, self.memory_size // 2))  # real and imaginary parts

    @nn.compact
    def __call__(self, carry: Array, inputs: Array, is_first: Array) -> tuple[Array, Array]:
        modes = self.memory_size // 2
        still, spans = modes // 8, np.log(sorted([10, 2 * self.horizon]))
        phases = np.maximum(0, np.arange(modes) - still + 0.5) * np.pi / (modes - still)
        phase = parameter(self, "phase", lambda _: phases)
        rate = jnp.exp(parameter(self, "log_rate", lambda rng: -rng.uniform(*spans, modes)))
        decay = jnp.exp(-rate)[None] * jnp.stack([jnp.cos(phase), jnp.sin(phase)])
        gain = jnp.sqrt(-jnp.expm1(-2 * rate))  # keeps the state's variance that of the input
        written = Dense(2 * modes, name="input")(inputs).reshape(*is_first.shape, 2, modes)
        written *= gain.reshape(1, 1, 1, modes)
        states = linear_scan(carry, decay[None, None], written, is_first, self.parallel, _times)
        return states[:, -1], states.reshape(*is_first.shape, -1)


def _times(a: Array, b: Array) -> Array:
    """Multiplies complex numbers whose two parts lie along the second-last axis."""
    sign = np.array([-1, 1], np.float32).reshape((1,) * (a.ndim - 2) + (2, 1))
    return a[..., :1, :] * b + sign * a[..., 1:, :] * jnp.flip(b, axis=-2)
