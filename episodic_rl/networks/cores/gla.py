"""Gated linear attention (Yang et al. 2024): a matrix memory, read by key."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.kernels import linear_scan
from episodic_rl.kernels.cells import sigmoid
from episodic_rl.networks.cores.base import Core
from episodic_rl.networks.layers import Dense

_HEADS, _KEY = 4, 8


class GatedLinearAttention(Core):
    """Each head adds up outer products of keys and values, and a gate fades each key's row."""

    def initial_carry(self, batch_size: int) -> Array:
        return jnp.zeros((batch_size, _HEADS, _KEY, -(-self.width // _HEADS)))

    @nn.compact
    def __call__(self, carry: Array, inputs: Array, is_first: Array) -> tuple[Array, Array]:
        lead = (*is_first.shape, _HEADS)
        addresses = Dense(3 * _HEADS * _KEY, name="addresses")(inputs).reshape(*lead, 3 * _KEY, 1)
        query, key, gate = jnp.split(addresses, 3, axis=-2)
        value = Dense(_HEADS * carry.shape[-1], name="value")(inputs).reshape(*lead, 1, -1)
        spans = np.geomspace(4, 8 * self.horizon, _HEADS, dtype=np.float32).reshape(1, 1, -1, 1, 1)
        keep = sigmoid(gate + np.log(spans))
        gain = (_KEY * np.minimum(spans, self.horizon)) ** -0.5
        states = linear_scan(carry, keep, gain * key * value, is_first, self.backend)
        return states[:, -1], (query * states).sum(axis=-2).reshape(*is_first.shape, -1)
