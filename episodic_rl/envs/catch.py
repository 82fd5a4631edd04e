"""A small pixel task whose motion one frame does not show."""

from typing import Any

import gymnasium as gym
import numpy as np

from episodic_rl.envs import grid

SIZE = 12
FALL = 4  # steps that the ball is in the air


class PixelCatch(grid.GridTask):
    """Catch a ball that drifts left or right as it falls, with a paddle three pixels wide.

    Frames are 12 by 12 and `uint8`. The ball falls for four steps, moves two pixels sideways in
    each, and wraps around the edges. So does the paddle, which jumps three pixels left (action 0)
    or right (2), or stays (1). Every frame has a twin with the opposite drift, and the two balls
    land four pixels apart even from one step away, so that no paddle covers both. A catch pays 1
    and a miss -1.

    Args:
        render_mode: None or "rgb_array".
    """

    max_episode_length = FALL

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 255, (SIZE, SIZE), np.uint8)
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        ball, side, paddle = self.np_random.integers([SIZE, 2, SIZE // 3]).tolist()
        self._ball, self._drift, self._paddle, self._time = ball, 4 * side - 2, 3 * paddle, 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._time += 1
        self._ball = (self._ball + self._drift) % SIZE
        self._paddle = (self._paddle + 3 * (int(action) - 1)) % SIZE
        if self._time < FALL:
            return self._observe(), 0.0, False, False, {}
        return self._observe(), 1.0 if 0 <= self._ball - self._paddle < 3 else -1.0, True, False, {}

    def _observe(self) -> np.ndarray:
        return (self.cells() != grid.WALL) * np.uint8(255)

    def cells(self) -> np.ndarray:
        cells = np.full((SIZE, SIZE), grid.WALL)
        cells[-1, self._paddle : self._paddle + 3] = grid.AGENT
        cells[2 + 2 * self._time, self._ball] = grid.GOAL
        return cells
