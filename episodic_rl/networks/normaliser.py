"""Running statistics that free the network from the scale of observations and rewards."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.spaces import Leaf

_CLIP = 10.0
_SLOWEST = 0.002  # the statistics follow the last 500 batches or so
_TINY = 1e-30


class Normaliser(NamedTuple):
    """Moments of the steps that were learned from.

    Attributes:
        mean: `[D]`, over every entry of the observation that is a plain number.
        variance: `[D]`.
        reward_square: The mean square of the reward.
        return_square: The mean square of the discounted return.
    """

    mean: Any
    variance: Any
    reward_square: Any
    return_square: Any

    @classmethod
    def neutral(cls, leaves: Sequence[Leaf]) -> "Normaliser":
        """Returns statistics that change nothing."""
        size = sum(math.prod(leaf.shape) for leaf in leaves if _is_vector(leaf))
        ones = (np.ones(shape, np.float32) for shape in (size, (), ()))
        return cls(np.zeros(size, np.float32), *ones)

    @property
    def value_unit(self) -> Array:
        """The return that the network writes as 1."""
        return 2 * jnp.sqrt(self.return_square + _TINY)

    @property
    def reward_unit(self) -> Array:
        """The size of a typical reward."""
        return jnp.sqrt(self.reward_square + _TINY)

    def obs(self, leaves: Sequence[Leaf], obs: list[Array]) -> list[Array]:
        """Standardises the plain numbers of `[B, T, ...]` observations."""
        # The second term keeps rounding noise in a constant entry from being magnified.
        deviation = jnp.sqrt(self.variance + (1e-6 * self.mean) ** 2 + _TINY)
        result, at = [], 0
        for leaf, x in zip(leaves, obs):
            if _is_vector(leaf):
                own, shape = slice(at, at := at + math.prod(leaf.shape)), (1, 1, *leaf.shape)
                x = (x - self.mean[own].reshape(shape)) / deviation[own].reshape(shape)
                x = jnp.clip(x, -_CLIP, _CLIP)
            result.append(x)
        return result

    def reward(self, reward: Array) -> Array:
        """Scales a reward for use as an input."""
        return jnp.clip(reward / self.reward_unit, -_CLIP, _CLIP)

    def updated(
        self,
        count: Array,
        leaves: Sequence[Leaf],
        obs: list[Array],
        reward: Array,
        returns: Array,
        mask: Array,
    ) -> "Normaliser":
        """Takes in the steps under `mask`, as the batch that follows `count` earlier ones."""
        rate = jnp.maximum(1 / (count + 1), _SLOWEST)
        share = mask / jnp.maximum(mask.sum(), 1)

        def blend(old: Array, values: Array) -> Array:
            return (1 - rate) * old + rate * jnp.tensordot(share, values, 2)

        mean, variance = self.mean, self.variance
        if vectors := [x.reshape(*mask.shape, -1) for f, x in zip(leaves, obs) if _is_vector(f)]:
            x = jnp.concatenate(vectors, axis=-1).astype(jnp.float32)
            mean = blend(self.mean, x)
            shifted = variance + jnp.where(count > 0, mean - self.mean, 0) ** 2
            variance = blend(shifted, jnp.where(mask[..., None], x - mean[None, None], 0) ** 2)
        squares = blend(self.reward_square, reward**2), blend(self.return_square, returns**2)
        return Normaliser(mean, variance, *squares)


def _is_vector(leaf: Leaf) -> bool:
    return not (leaf.categorical or leaf.is_image)
