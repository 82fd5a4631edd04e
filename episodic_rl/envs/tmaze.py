"""The T-mazes of Ni et al. 2023, "When Do Transformers Shine in RL?"."""

from typing import Any

import gymnasium as gym
import numpy as np

from episodic_rl.envs import grid

MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))  # right, up, left, down


class TMaze(grid.GridTask):
    """A cue at one end of a corridor says which way to turn at the other.

    The observation is `[at the junction, cue or side]`. The cue, 1 for up and -1 for down, shows
    once, on the first visit to the corridor's left end. There is just enough time to reach the
    goal, which earns 1 on the last step. Each earlier step that ends behind schedule costs
    `1 / length`. The best return is 1, and a guess gets 0.5.

    Args:
        length: Steps from the start to the junction.
        active: Whether the cue lies one step behind the start, so that it has to be fetched.
        render_mode: None or "rgb_array".
    """

    def __init__(
        self, length: int = 10, active: bool = False, render_mode: str | None = None
    ) -> None:
        self.length, self.render_mode = grid.checked_length(length), render_mode
        self.start = int(active)
        self.junction = self.start + self.length
        self.max_episode_length = self.length + 2 * self.start + 1
        self.observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._goal = 2 * int(self.np_random.integers(2)) - 1
        self._x, self._y, self._time, self._cue_seen = self.start, 0, 0, False
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self._time += 1
        x, y = self._x + MOVES[action][0], self._y + MOVES[action][1]
        if (y == 0 and 0 <= x <= self.junction) or (x == self.junction and abs(y) == 1):
            self._x, self._y = x, y
        if self._time >= self.max_episode_length:
            return self._observe(), float(self._y == self._goal), True, False, {}
        behind = self._x < self._time - self.start
        return self._observe(), -behind / self.length, False, False, {}

    def _observe(self) -> np.ndarray:
        cue = self._goal if self._x == 0 and not self._cue_seen else 0
        self._cue_seen |= self._x == 0
        return np.array([self._x == self.junction, cue + self._y], np.float32)

    def cells(self) -> np.ndarray:
        cells = np.full((5, self.junction + 3), grid.WALL)
        cells[2, 1:-1] = cells[1:4, -2] = grid.FLOOR
        cells[2 - self._goal, -2] = grid.GOAL
        cells[2 - self._y, self._x + 1] = grid.AGENT
        return cells
