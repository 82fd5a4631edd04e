"""The feed-forward pieces that everything else is made of."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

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

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        deviation = math.sqrt(2 / math.prod(shape[:3]))
        kernel = parameter(self, "kernel", lambda rng: rng.normal(0, deviation, shape))
        bias = parameter(self, "bias", lambda _: np.zeros(self.features))
        if jax.default_backend() == "cpu":
            return _convolve_by_product(x, kernel, self.stride) + bias
        order = ("NHWC", "HWIO", "NHWC")
        strides = (self.stride, self.stride)
        return jax.lax.conv_general_dilated(x, kernel, strides, "VALID", None, None, order) + bias


def _convolve_by_product(x: Array, kernel: Array, stride: int) -> Array:
    """Multiplies patches by the kernel. In a loop on a CPU, XLA's own gradient is far slower."""

    def squares(grid: Array) -> Array:  # makes each square of `stride` pixels a side into one pixel
        rows, columns = (side // stride for side in grid.shape[1:3])
        grid = grid[:, : rows * stride, : columns * stride]
        grid = grid.reshape(len(grid), rows, stride, columns, -1)
        return grid.swapaxes(2, 3).reshape(len(grid), rows, columns, -1)

    x, reach, features = squares(x), len(kernel) // stride, kernel.shape[-1]
    rows, columns = (side - reach + 1 for side in x.shape[1:3])
    shifts = [x[:, i : i + rows, j : j + columns] for i, j in np.ndindex(reach, reach)]
    patches = jnp.concatenate(shifts, axis=-1).reshape(len(x) * rows * columns, -1)
    matrix = squares(kernel[None]).reshape(-1, features)
    return (patches @ matrix).reshape(len(x), rows, columns, features)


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
