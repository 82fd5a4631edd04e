"""The linear recurrent unit (Orvieto et al. 2023)."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.kernels import linear_scan
from episodic_rl.networks.cores.base import Core
from episodic_rl.networks.layers import dense
from episodic_rl.networks.parameters import drawn

_TURNING_GAIN = 0.3  # there are many of these modes, and most tasks need few
_OPENING_GAIN = 2.0


class LRU(Core):
    """Complex modes that each fade at a learned rate.

    Most turn as well. Their phases start evenly spaced, so the state begins as a Fourier transform
    of the recent past, from which any one lag can be read linearly. An eighth stand still and
    outlast an episode: half of those count what they see, and half hold the first observation.
    """

    modes: int

    @staticmethod
    def sizes(memory_size: int, horizon: int) -> dict[str, int]:
        return {"modes": memory_size // 2}

    def initial_carry(self, batch_size: int) -> Array:
        return jnp.zeros((batch_size, 2, self.modes))  # real and imaginary parts

    @nn.compact
    def __call__(self, carry: Array, inputs: Array, is_first: Array) -> tuple[Array, Array]:
        modes = self.modes
        place = np.arange(modes) - modes // 8
        turns, opens = place >= 0, place < -(modes // 16)

        def log_rates(rng: np.random.Generator, _: object) -> np.ndarray:
            low, high = np.log(sorted([10, 2 * self.horizon]))
            return -np.where(
                turns,
                rng.uniform(low, high, modes),
                np.log(self.horizon) + rng.uniform(0, 4, modes),
            )

        rate = jnp.exp(self.param("log_rate", drawn(log_rates), (modes,)))
        even = drawn(lambda *_: (place + 0.5) * np.pi / turns.sum())
        phase = turns * self.param("phase", even, (modes,))
        decay = jnp.exp(-rate)[None] * jnp.stack([jnp.cos(phase), jnp.sin(phase)])

        # This keeps the state's variance near that of the input, over one episode.
        gain = jnp.sqrt(-jnp.expm1(-2 * rate - 1 / self.horizon))
        gain = (gain * np.float32(np.where(turns, _TURNING_GAIN, 1))).reshape(1, 1, 1, modes)
        opening = np.float32(_OPENING_GAIN) * is_first[..., None, None]
        gain = jnp.where(opens.reshape(gain.shape), opening, gain)
        written = gain * dense(inputs, 2 * modes, "input").reshape(*is_first.shape, 2, modes)
        states = linear_scan(carry, decay[None, None], written, is_first, self.backend, _times)
        return states[:, -1], states.reshape(*is_first.shape, -1)


def _times(a: Array, b: Array) -> Array:
    """Multiplies complex numbers whose two parts lie along the second-last axis."""
    sign = np.array([-1, 1], np.float32).reshape((1,) * (a.ndim - 2) + (2, 1))
    return a[..., :1, :] * b + sign * a[..., 1:, :] * jnp.flip(b, axis=-2)
