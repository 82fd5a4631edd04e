"""A memory with one cell for each action."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.networks.cores.scans import linear_scan
from episodic_rl.networks.layers import Dense
from episodic_rl.networks.parameters import parameter

TRACES = 4
_HIDDEN = 16


class ActionMemory(nn.Module):
    """Sums what followed each action, and scores every action from its own sums.

    All actions share the weights, so "do not try that again" or "repeat what paid" is learned once
    and not once for each action.
    """

    horizon: int
    parallel: bool

    @nn.compact
    def __call__(
        self,
        carry: Array,
        outcome: Array,
        action: Array,
        is_first: Array,
        context: Array,
        heads: int,
    ) -> tuple[Array, Array]:
        """Returns the next carry and `[B, T, heads, actions]` scores.

        Args:
            carry: `[B, TRACES, actions]`.
            outcome: `[B, T, D]`. Features of what the previous action led to.
            action: `[B, T, actions]`. That action, one-hot, or zero at an episode's start.
            is_first: `[B, T]`.
            context: `[B, T, D]`. Features that decide how the sums are weighed.
            heads: How many sets of scores.
        """
        spans = np.geomspace(self.horizon / 4, self.horizon * 8, TRACES)
        rate = jnp.exp(parameter(self, "log_rate", lambda _: -np.log(spans)))
        written = 0.3 * Dense(TRACES, name="write")(outcome)[..., None] * action[:, :, None]
        decay = jnp.exp(-rate).reshape(1, 1, TRACES, 1)
        sums = linear_scan(carry, decay, written, is_first, self.parallel)
        hidden = nn.relu(Dense(_HIDDEN, name="read")(sums.swapaxes(2, 3)))
        weights = Dense(heads * _HIDDEN, gain=0, name="weigh")(context)
        weights = 0.3 * weights.reshape(*is_first.shape, heads, 1, _HIDDEN)
        return sums[:, -1], (weights * hidden[:, :, None]).sum(axis=-1)
