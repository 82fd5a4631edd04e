"""The built-in encoder."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from episodic_rl import images
from episodic_rl.kernels import Backend
from episodic_rl.networks.layers import conv


class Features(nn.Module):
    """Concatenates a CNN's view of each image, and all other numbers as given."""

    inputs: Sequence[images.Input]
    backend: Backend

    @nn.compact
    def __call__(self, obs: list[Array]) -> Array:
        """Maps what `Normaliser.obs` returns to `[B, T, features]`."""
        parts = []
        for index, (described, x) in enumerate(zip(self.inputs, obs)):
            lead = x.shape[:2]
            if described["kind"] == "image":
                order, shape = images.layout(x.shape[2:])
                x = x.transpose(0, 1, *(axis + 2 for axis in order)).reshape(-1, *shape)
            for layer, (channels, size, stride) in enumerate(described["convolutions"]):
                x = nn.relu(conv(x, channels, size, stride, f"conv_{index}_{layer}", self.backend))
            parts.append(x.reshape(*lead, -1))
        return jnp.concatenate(parts, axis=-1)
