"""What the gated cores share."""

import numpy as np

from episodic_rl.networks.cores.base import Core


def spread_bias(core: Core, gate: int, of: int) -> np.ndarray:
    """Returns `[1, 1, of * width]` offsets that spread one gate's memory over the horizon."""
    bias = np.zeros((of, core.width), np.float32)
    bias[gate] = np.linspace(0, np.log(core.horizon), core.width)
    return bias.reshape(1, 1, -1)


def orthogonal(rng: np.random.Generator, width: int, count: int) -> np.ndarray:
    """Returns `count` random orthogonal matrices, side by side."""
    return np.hstack(list(np.linalg.qr(rng.normal(size=(count, width, width)))[0]))
