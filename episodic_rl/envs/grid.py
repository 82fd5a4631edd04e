"""What the small built-in tasks share: a checked length, and drawing as coloured cells."""

from typing import Any

import gymnasium as gym
import numpy as np

WALL, FLOOR, AGENT, GOAL = range(4)
_COLOURS = np.array([(38, 42, 51), (226, 229, 234), (0, 114, 178), (230, 159, 0)], np.uint8)


class GridTask(gym.Env):
    """An env that renders whatever `cells` returns."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def cells(self) -> np.ndarray:
        """Returns `[height, width]` codes: `WALL`, `FLOOR`, `AGENT` or `GOAL`."""
        raise NotImplementedError

    def render(self) -> Any:
        cells = self.cells()
        size = max(2, 480 // max(cells.shape))
        return _COLOURS[cells].repeat(size, axis=0).repeat(size, axis=1)


def checked_length(length: int) -> int:
    """Returns a task's `length`, which must be a positive integer."""
    if not isinstance(length, int | np.integer) or length < 1:
        raise ValueError(f"length is {length!r}; it must be an integer of at least 1")
    return int(length)
