"""Turning any supported observation into one vector."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl import images
from episodic_rl.networks.layers import Conv
from episodic_rl.spaces import Leaf


class Features(nn.Module):
    """Concatenates one-hot codes, a CNN's view of each picture, and all other numbers as given."""

    leaves: tuple[Leaf, ...]

    @nn.compact
    def __call__(self, obs: list[Array]) -> Array:
        """Maps `[B, T, ...]` arrays, one for each leaf, to `[B, T, features]`."""
        parts = []
        for index, (leaf, x) in enumerate(zip(self.leaves, obs)):
            lead = x.shape[:2]
            if leaf.categorical:
                parts += _one_hot(x.reshape(*lead, -1), leaf)
            elif leaf.is_image:
                order, shape = images.layout(leaf.shape)
                x = x.transpose(0, 1, *(axis + 2 for axis in order)).reshape(-1, *shape)
                x = x.astype(jnp.float32) / max(1, int(leaf.high.max()))
                for layer, sizes in enumerate(images.convolutions(*shape[:2])):
                    x = nn.relu(Conv(*sizes, name=f"conv_{index}_{layer}")(x))
                parts.append(x.reshape(*lead, -1))
            else:
                parts.append(x.reshape(*lead, -1))
        return jnp.concatenate(parts, axis=-1)


def _one_hot(codes: Array, leaf: Leaf) -> list[Array]:
    low = leaf.low.ravel().astype(np.int32)
    sizes = leaf.high.ravel().astype(np.int32) - low + 1
    codes = codes.astype(jnp.int32) - low[None, None]
    groups = []
    for size in np.unique(sizes).tolist():
        group = codes if (sizes == size).all() else codes[..., np.flatnonzero(sizes == size)]
        groups.append(nn.one_hot(group, size).reshape(*codes.shape[:2], -1))
    return groups
