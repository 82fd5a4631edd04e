"""Turning any supported observation into one vector."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from episodic_rl import images
from episodic_rl.kernels import Backend
from episodic_rl.networks.layers import Conv
from episodic_rl.spaces import Leaf


class Features(nn.Module):
    """Concatenates a CNN's view of each picture, and all other numbers as given."""

    leaves: tuple[Leaf, ...]
    backend: Backend

    @nn.compact
    def __call__(self, obs: list[Array]) -> Array:
        """Maps what `Normaliser.obs` returns to `[B, T, features]`."""
        parts = []
        for index, (leaf, x) in enumerate(zip(self.leaves, obs)):
            lead = x.shape[:2]
            if leaf.is_image:
                order, shape = images.layout(leaf.shape)
                x = x.transpose(0, 1, *(axis + 2 for axis in order)).reshape(-1, *shape)
                x = x.astype(jnp.float32) / max(1, int(leaf.high.max()))
                for layer, sizes in enumerate(images.convolutions(*shape[:2])):
                    x = nn.relu(Conv(*sizes, self.backend, name=f"conv_{index}_{layer}")(x))
            parts.append(x.reshape(*lead, -1))
        return jnp.concatenate(parts, axis=-1)
