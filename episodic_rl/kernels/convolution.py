"""An unpadded convolution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from episodic_rl.kernels.backend import Backend


def convolve(x: Array, kernel: Array, stride: int, backend: Backend) -> Array:
    """Maps `[N, height, width, channels]` through a square kernel whose size `stride` divides."""
    if backend.parallel:
        order = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", None, None, order)
    return _by_product(x, kernel, stride)


def _by_product(x: Array, kernel: Array, stride: int) -> Array:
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
