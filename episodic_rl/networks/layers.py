"""Flax's feed-forward layers, with this library's initialisers."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from episodic_rl.kernels import Backend, convolve
from episodic_rl.networks.parameters import normal, ones, zeros


def dense(x: Array, features: int, name: str, gain: float = 1.0) -> Array:
    """Applies a new dense layer, as one matrix product: a CPU is faster at that than at a stack."""
    layer = nn.Dense(features, kernel_init=normal(gain), bias_init=zeros, name=name)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features)


def conv(x: Array, features: int, size: int, stride: int, name: str, backend: Backend) -> Array:
    """Applies a new unpadded convolution to `[N, height, width, channels]`."""
    return nn.Conv(
        features,
        (size, size),
        kernel_init=normal(2**0.5),
        bias_init=zeros,
        conv_general_dilated=lambda x, kernel, *_, **__: convolve(x, kernel, stride, backend),
        name=name,
    )(x)


class Block(nn.Module):
    """Dense, layer normalisation and a leaky ReLU.

    A gated block multiplies by a second, linear half. Products let one input select among others,
    as a query must select from memory.
    """

    features: int
    gated: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = dense(x, self.features * (1 + self.gated), "dense")
        x = nn.LayerNorm(
            1e-5, scale_init=ones, bias_init=zeros, use_fast_variance=False, name="norm"
        )(x)
        if not self.gated:
            return nn.leaky_relu(x)
        gate, value = jnp.split(x, 2, axis=-1)
        return nn.leaky_relu(gate) * value
