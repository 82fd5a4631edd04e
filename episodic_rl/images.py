"""How both agents read a picture: which axes are which, and what convolutions suit its size."""

import math


def layout(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, int, int]]:
    """Finds height and width as the largest pair of adjacent axes. The rest are channels.

    Returns:
        The order of axes that puts height and width first, and `(height, width, channels)`.
    """
    top = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
    others = [axis for axis in range(len(shape)) if axis not in (top, top + 1)]
    return (top, top + 1, *others), (
        shape[top],
        shape[top + 1],
        math.prod(shape[a] for a in others),
    )


def convolutions(height: int, width: int) -> tuple[tuple[int, int, int], ...]:
    """Returns each unpadded layer's channels, kernel size and stride."""
    if min(height, width) >= 36:
        return (32, 8, 4), (64, 4, 2), (64, 3, 1)  # Mnih et al. 2015
    kernel = min(4, height, width)
    return ((16, kernel, max(1, kernel // 2)),)
