"""The feed-forward pieces that everything else is made of."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.kernels import Backend, convolve
from episodic_rl.networks.parameters import parameter


class Dense(nn.Module):
    """An affine map. Weights start normal, with a deviation of `gain / sqrt(inputs)`."""

    features: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (x.shape[-1], self.features)
        kernel = parameter(
            self, "kernel", lambda r: r.normal(0, self.gain / shape[0] ** 0.5, shape)
        )
        bias = parameter(self, "bias", lambda _: np.zeros(self.features))
        return (x.reshape(-1, shape[0]) @ kernel + bias).reshape(*x.shape[:-1], self.features)


class Conv(nn.Module):
    """An unpadded convolution over `[N, height, width, channels]`. `stride` divides `size`."""

    features: int
    size: int
    stride: int
    backend: Backend

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        deviation = math.sqrt(2 / math.prod(shape[:3]))
        kernel = parameter(self, "kernel", lambda rng: rng.normal(0, deviation, shape))
        bias = parameter(self, "bias", lambda _: np.zeros(self.features))
        return convolve(x, kernel, self.stride, self.backend) + bias


class Block(nn.Module):
    """Dense, layer normalisation and a leaky ReLU.

    A gated block multiplies by a second, linear half. Products let one input select among others,
    as a query must select from memory.
    """

    features: int
    gated: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = self.features * (1 + self.gated)
        x = Dense(width, name="dense")(x)
        x = x - x.mean(axis=-1, keepdims=True)
        x = x * jax.lax.rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5)
        x = x * parameter(self, "scale", lambda _: np.ones(width))
        x = x + parameter(self, "shift", lambda _: np.zeros(width))
        if not self.gated:
            return nn.leaky_relu(x)
        gate, value = jnp.split(x, 2, axis=-1)
        return nn.leaky_relu(gate) * value
