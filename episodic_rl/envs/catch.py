"""A small pixel task whose motion one frame does not show."""

from typing import Any

import gymnasium as gym
import numpy as np

from episodic_rl.envs import grid

SIZE = 12
PADDLE = SIZE // 3
FALL = 4  # steps that the ball is in the air


class PixelCatch(grid.GridTask):
    """Catch a ball that drifts left or right as it falls, with a paddle that you cannot see.

    Frames are 12 by 12 and `uint8`. The ball falls for four steps, moves two pixels sideways in
    each, and wraps around the edges. An action puts the paddle under the left, middle or right
    third. A catch earns 1 and a miss -1.

    Every frame has a twin with the opposite drift, whose ball lands in another third, so one frame
    earns 0 on average. Only `render` shows the paddle: in a frame, its place could serve as memory.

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
        ball, side = self.np_random.integers([SIZE, 2]).tolist()
        self._ball, self._drift, self._paddle, self._time = ball, 4 * side - 2, 1, 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self._time += 1
        self._ball = (self._ball + self._drift) % SIZE
        self._paddle = int(action)
        if self._time < FALL:
            return self._observe(), 0.0, False, False, {}
        caught = self._ball // PADDLE == self._paddle
        return self._observe(), 1.0 if caught else -1.0, True, False, {}

    def _observe(self) -> np.ndarray:
        return (self.cells() == grid.GOAL) * np.uint8(255)

    def cells(self) -> np.ndarray:
        cells = np.full((SIZE, SIZE), grid.WALL)
        cells[-1, PADDLE * self._paddle : PADDLE * (self._paddle + 1)] = grid.AGENT
        cells[2 + 2 * self._time, self._ball] = grid.GOAL
        return cells
