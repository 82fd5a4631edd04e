"""What the gated cores share."""

import numpy as np

from episodic_rl.networks.cores.base import Core
from episodic_rl.networks.parameters import drawn


def spread_bias(core: Core, gate: int, of: int) -> np.ndarray:
    """Returns `[1, 1, of * width]` offsets that spread one gate's memory over the horizon."""
    bias = np.zeros((of, core.width), np.float32)
    bias[gate] = np.linspace(0, np.log(core.horizon), core.width)
    return bias.reshape(1, 1, -1)


@drawn
def orthogonal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draws random orthogonal matrices, side by side."""
    width, count = shape[0], shape[1] // shape[0]
    return np.hstack(list(np.linalg.qr(rng.normal(size=(count, width, width)))[0]))
