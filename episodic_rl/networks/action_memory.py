"""A memory with one cell for each action.

All actions share its weights, so "do not try that again" or "repeat what paid" is learned once and
not once for each action.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.kernels import Backend, linear_scan
from episodic_rl.networks.layers import Dense
from episodic_rl.networks.parameters import parameter

TRACES = 4
_HIDDEN = 16
_SOFTEN = 0.3  # slows this path, whose shared weights get a gradient from every action
_OUTCOME_GAIN = 0.3  # so that the traces begin as plain counts, however busy the observation


class Traces(nn.Module):
    """Sums what followed each action, fading at several rates."""

    horizon: int
    backend: Backend

    @nn.compact
    def __call__(self, carry: Array, outcome: Array, action: Array, is_first: Array) -> Array:
        """Returns the sums after each step, `[B, T, TRACES, actions]`.

        Args:
            carry: `[B, TRACES, actions]`.
            outcome: `[B, T, D]`. Features of what the previous action led to.
            action: `[B, T, actions]`. That action, one-hot, or zero at an episode's start.
            is_first: `[B, T]`.
        """
        spans = np.geomspace(self.horizon / 4, self.horizon * 8, TRACES)
        rate = jnp.exp(parameter(self, "log_rate", lambda _: -np.log(spans)))
        written = 1 + Dense(TRACES, _OUTCOME_GAIN, name="write")(outcome)
        written = written[..., None] * action[:, :, None]
        decay = jnp.exp(-rate).reshape(1, 1, TRACES, 1)
        return linear_scan(carry, decay, written, is_first, self.backend)


class Scores(nn.Module):
    """Scores each action from what is known of it alone, weighed as a context asks."""

    parts: int

    @nn.compact
    def __call__(self, known: Array, context: Array) -> Array:
        """Maps `[B, T, K, actions]` and `[B, T, D]` features to `[B, T, parts, actions]`."""
        hidden = nn.relu(Dense(_HIDDEN, name="read")(_SOFTEN * known.swapaxes(2, 3)))
        weights = _SOFTEN * Dense(self.parts * _HIDDEN, gain=0, name="weigh")(context)
        weights = weights.reshape(*context.shape[:2], self.parts, 1, _HIDDEN)
        return (weights * hidden[:, :, None]).sum(axis=-1)
