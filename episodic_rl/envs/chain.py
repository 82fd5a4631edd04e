"""The memory chain of bsuite (Osband et al. 2020), with one bit."""

from typing import Any

import gymnasium as gym
import numpy as np

from episodic_rl.envs import grid


class MemoryChain(grid.GridTask):
    """A bit shows at the start, and has to be repeated `length` steps later.

    The observation is `[share of time left, query, bit as 1 or -1]`; with one bit the query is
    always 0. As in bsuite, a step shows the time from before it, so the first two observations
    are equal. Only the last of the `length + 1` actions counts: 1 if it is the bit, otherwise -1.

    Args:
        length: Steps before the one that counts.
        render_mode: None or "rgb_array".
    """

    def __init__(self, length: int = 10, render_mode: str | None = None) -> None:
        self.length, self.render_mode = grid.checked_length(length), render_mode
        self.max_episode_length = self.length + 1
        self.observation_space = gym.spaces.Box(-1, 1, (3,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._bit, self._time = int(self.np_random.integers(2)), 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        obs = self._observe()
        self._time += 1
        if self._time <= self.length:
            return obs, 0.0, False, False, {}
        return obs, 1.0 if action == self._bit else -1.0, True, False, {}

    def _observe(self) -> np.ndarray:
        cue = 2 * self._bit - 1 if self._time == 0 else 0
        return np.array([1 - self._time / self.length, 0, cue], np.float32)

    def cells(self) -> np.ndarray:
        cells = np.full((3, self.length + 2), grid.WALL)
        cells[1] = grid.FLOOR
        cells[2 * self._bit, 0] = grid.GOAL
        cells[1, self._time] = grid.AGENT
        return cells
