"""Tasks that the benchmarks need and no installed package has. Name them as `tasks.own:Name-v0`."""

import collections
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from episodic_rl.envs import HideObservation


class DeepSea(gym.Env):
    """bsuite's deep sea (Osband et al. 2020). Only `size` moves to the right earn the treasure, 1.

    Each costs `0.01 / size`, and which action it is differs from cell to cell.
    """

    def __init__(self, size: int = 14) -> None:
        self.size = self.max_episode_length = size
        self.observation_space = spaces.Box(0, 1, (size, size), np.float32)
        self.action_space = spaces.Discrete(2)
        self._right = np.random.default_rng(42).integers(2, size=(size, size))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        right, last = action == self._right[self._row, self._column], self.size - 1
        reward = right * ((self._column == last) - 0.01 / self.size)
        self._row, self._column = self._row + 1, np.clip(self._column + 2 * right - 1, 0, last)
        return self._observe(), float(reward), self._row == self.size, False, {}

    def _observe(self) -> np.ndarray:
        obs = np.zeros((self.size, self.size), np.float32)
        obs[self._row : self._row + 1, self._column] = 1
        return obs


class Dials(gym.Env):
    """Each step shows one of five symbols, and sets ten dials of five positions.

    Each dial has its own right position for the symbol of one, two or three steps ago. The reward
    is the share that is right, over 20 steps. The best return is 1, and chance gets 0.2.
    """

    observation_space, action_space = spaces.Discrete(5), spaces.MultiDiscrete([5] * 10)
    max_episode_length = 23
    _LAGS = np.arange(10) % 3 + 1
    _RIGHT = np.random.default_rng(42).permuted(np.tile(np.arange(5), (10, 1)), axis=1)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._shown, self._time = self.np_random.integers(5, size=24), 0
        return self._shown[0], {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        right = self._RIGHT[np.arange(10), self._shown[self._time - self._LAGS]]
        reward, self._time = (self._time > 2) * (action == right).mean() / 20, self._time + 1
        return self._shown[self._time], float(reward), self._time == 23, False, {}


class Switchbacks(gym.Env):
    """A point in a corridor that folds into three lanes. Only the far end pays, 1."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._at = self.np_random.uniform(0, 0.05, 2)
        return self._at.astype("f"), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        x, y = np.clip(self._at + 0.06 * action, 0, 0.999)
        lanes = {int(3 * y), int(3 * self._at[1])}
        blocked = (lanes == {0, 1} and x <= 0.8) or (lanes == {1, 2} and x >= 0.2)
        self._at = np.array([x, self._at[1] if blocked else y])
        arrived = bool(x > 0.8 and self._at[1] > 2 / 3)
        return self._at.astype("f"), float(arrived), arrived, False, {}


class DoorKeyScript:
    """Solves MiniGrid's DoorKey by shortest paths. Unlike an agent, it sees the whole grid."""

    _MOVES = (1, 0), (0, 1), (-1, 0), (0, -1)

    def __init__(self, env: gym.Env) -> None:
        self._env: Any = env.unwrapped

    def act(self, obs: Any) -> int:
        env = self._env
        door = next(cell for cell in env.grid.grid if cell and cell.type == "door")
        goal, last = ("goal", 2) if door.is_open else ("door", 5) if env.carrying else ("key", 3)
        plans = [((*env.agent_pos, env.agent_dir), [])]
        seen = {plans[0][0]}
        for (x, y, facing), plan in plans:
            ahead = x + self._MOVES[facing][0], y + self._MOVES[facing][1]
            cell = env.grid.get(*ahead)
            if cell and cell.type == goal:
                return [*plan, last][0]
            forward = [(*ahead, facing)] * (not cell or cell.can_overlap())
            turns = [(x, y, (facing + turn) % 4) for turn in (-1, 1)]
            for action, place in enumerate(turns + forward):
                if place not in seen:
                    seen.add(place)
                    plans.append((place, [*plan, action]))
        raise RuntimeError(f"there is no way to the {goal}")


def hidden_pendulum() -> gym.Env:
    """Returns Pendulum-v1 without its angular velocity."""
    return HideObservation(gym.make("Pendulum-v1"), [2])


def positions_only(robot: str) -> gym.Env:
    """Returns PyBullet's Hopper or HalfCheetah without velocities, as in Ni et al. 2022."""
    env = gym.make(f"pybullet_envs_gymnasium:{robot}BulletEnv-v0")
    joints = env.action_space.shape[0]
    return HideObservation(env, [3, 4, 5, *range(9, 8 + 2 * joints, 2)])


def pong() -> gym.Env:
    """Returns Pong, with its sticky actions, as grey frames of 44 by 44, four steps apart."""
    game = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    return gym.wrappers.AtariPreprocessing(game, screen_size=44)


def memory_s7() -> gym.Env:
    """MiniGrid-MemoryS7-v0, five times as fast. Nothing in it moves, so each view is drawn once."""
    from minigrid.envs import MemoryEnv

    views: dict[tuple, dict] = collections.defaultdict(dict)

    class Cached(MemoryEnv):
        def _gen_grid(self, width: int, height: int) -> None:
            super()._gen_grid(width, height)
            self._views = views[tuple(cell and cell.encode() for cell in self.grid.grid)]

        def gen_obs(self) -> dict:
            if (pose := (*self.agent_pos, self.agent_dir)) not in self._views:
                self._views[pose] = super().gen_obs()
            return self._views[pose] | {"image": self._views[pose]["image"].copy()}

    return Cached(size=7)


gym.register("DeepSea-v0", DeepSea)
gym.register("Dials-v0", Dials)
gym.register("Switchbacks-v0", Switchbacks, max_episode_steps=150)
for _name, _make in (
    ("HiddenVelocityPendulum", hidden_pendulum),
    ("PositionsOnly", positions_only),
    ("SmallPong", pong),
    ("MemoryS7", memory_s7),
):
    gym.register(f"{_name}-v0", _make, disable_env_checker=True)
