"""Running statistics that free the network from the scale of observations and rewards."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.networks import codes
from episodic_rl.spaces import Leaf

_CLIP = 10.0
_SLOWEST = 0.002  # the statistics follow the last 500 batches or so
_TINY = 1e-30
_FLAG_VARIANCE = 0.1  # added to that of a one-hot flag, so that a rare one stays moderate
_GAINS = np.array([1, 3], np.float32)  # of the many flags of a board, and of its few tallies


class Normaliser(NamedTuple):
    """Moments of the steps that were learned from.

    Attributes:
        mean: `[D]`, over the observation's plain numbers, and the flags and tallies of its boards.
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
        size = sum(_width(leaf) for leaf in leaves if _is_scaled(leaf))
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
        """Makes each `[B, T, ...]` leaf but a picture into a vector, standardised if need be.

        Most of a board never changes. Left as it is, that part drowns the few cells that do.
        """
        # The second term keeps rounding noise in a constant entry from being magnified.
        variance = self.variance + (1e-6 * self.mean) ** 2 + _TINY
        result, at = [], 0
        for leaf, x in zip(leaves, obs):
            x = x if leaf.is_image else _vector(leaf, x)
            if _is_scaled(leaf):
                own = None, None, slice(at, at := at + _width(leaf))
                deviation = jnp.sqrt(variance[own] + _FLAG_VARIANCE * leaf.categorical)
                x = jnp.clip((x - self.mean[own]) / deviation, -_CLIP, _CLIP)
                if leaf.categorical:
                    x = x * np.repeat(_GAINS, codes.widths(leaf))[None, None]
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
        share = mask / jnp.maximum(mask.sum(dtype=jnp.float32), 1)

        def blend(old: Array, values: Array) -> Array:
            return (1 - rate) * old + rate * jnp.tensordot(share, values, 2)

        mean, variance = self.mean, self.variance
        if vectors := [_vector(leaf, x) for leaf, x in zip(leaves, obs) if _is_scaled(leaf)]:
            x = jnp.concatenate(vectors, axis=-1).astype(jnp.float32)
            mean = blend(self.mean, x)
            shifted = variance + jnp.where(count > 0, mean - self.mean, 0) ** 2
            variance = blend(shifted, jnp.where(mask[..., None], x - mean[None, None], 0) ** 2)
        squares = blend(self.reward_square, reward**2), blend(self.return_square, returns**2)
        return Normaliser(mean, variance, *squares)


def _is_scaled(leaf: Leaf) -> bool:
    return codes.is_board(leaf) or not (leaf.categorical or leaf.is_image)


def _width(leaf: Leaf) -> int:
    return sum(codes.widths(leaf)) if leaf.categorical else math.prod(leaf.shape)


def _vector(leaf: Leaf, x: Array) -> Array:
    return codes.encode(leaf, x) if leaf.categorical else x.reshape(*x.shape[:2], -1).astype("f")
