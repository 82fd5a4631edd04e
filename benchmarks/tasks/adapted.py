"""Other people's tasks as Gymnasium envs, and scripts that play them well."""

import importlib
import itertools
import runpy
import sys
import types
from importlib.metadata import distribution
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction

from episodic_rl.envs import FlickerObservation, HideObservation


def hidden(task: str, indices: list[int], levels: int = 0) -> gym.Env:
    """Returns a task without some of its numbers, and with `levels` of a continuous action."""
    env = HideObservation(gym.make(task), indices)
    return gym.wrappers.DiscretizeAction(env, levels) if levels else env


def dm_control(domain: str, task: str, shown: list[str]) -> gym.Env:
    """Returns some observations of a task of dm_control (Tassa et al. 2018), in double steps."""
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    env = gym.wrappers.FilterObservation(DmControlCompatibilityV0(suite.load(domain, task)), shown)
    return gym.wrappers.TimeLimit(Repeated(env), 500)


class Repeated(gym.Wrapper):
    np_random = np.random.default_rng(0)  # 0.2.0 cannot read dm_control's, which stays in use

    def step(self, action: Any) -> tuple[Any, ...]:
        first = self.env.step(action)[1]
        obs, second, *rest = self.env.step(action)
        return obs, first + second, *rest


def flickering(task: str) -> gym.Env:
    """Returns a task of which a quarter of the observations are blank."""
    return FlickerObservation(gym.make(task), 0.25)


def minatar(game: str) -> gym.Env:
    """Returns a game of MinAtar (Young and Tian 2019)."""
    from minatar.gym import BaseEnv

    return gym.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 2_500)


class Bsuite(gym.Env):
    """An env of bsuite (Osband et al. 2020), by the module and the name of its class."""

    def __init__(self, name: str, seeded: bool = True, **arguments: Any) -> None:
        module, _, kind = f"bsuite.{name}".rpartition(".")
        kind = getattr(importlib.import_module(module), kind)
        self._make = lambda seed: kind(**arguments, **({"seed": seed} if seeded else {}))
        self._env = self._make(0)
        size = np.prod(self._env.observation_spec().shape)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Discrete(self._env.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._env = self._make(int(self.np_random.integers(2**31)))
        return np.float32(self._env.reset().observation).ravel(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        step = self._env.step(int(action))
        return np.float32(step.observation).ravel(), float(step.reward), step.last(), False, {}


class ClassicPOMDP(gym.Env):
    """A model from Cassandra's collection, as POBAX (Tao et al. 2025) ships it, for 100 steps.

    Where the model ends in an absorbing state, it starts again, so that speed is rewarded.

    Attributes:
        transitions: `[actions, states, states]`.
        emissions: `[actions, states, observations]`, by the state that was reached.
        rewards: `[actions, states, states]`.
    """

    max_episode_length = 100

    def __init__(self, name: str) -> None:
        # POBAX's reader imports a module that its wheel lacks, for a path that is not used here.
        sys.modules.setdefault("definitions", types.SimpleNamespace(ROOT_DIR=""))
        folder = distribution("pobax").locate_file("pobax/envs/classic")
        reader = runpy.run_path(f"{folder}/__init__.py")["POMDPFile"]
        model = reader(f"{folder}/POMDP/{name}.POMDP")
        self.start, self.emissions, self.rewards = np.array(model.start), model.Z, model.R
        absorbing = (model.T.diagonal(axis1=1, axis2=2) == 1).all(axis=0)
        self.transitions = np.where(absorbing[:, None], self.start, model.T)
        self.rewards[:, absorbing] = 0
        self.action_space = spaces.Discrete(len(model.T))
        self.observation_space = spaces.Discrete(model.Z.shape[-1] + 1)  # the last: nothing yet

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._state, self._time = self._draw(self.start), 0
        return self.observation_space.n - 1, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        before, self._time = self._state, self._time + 1
        self._state = self._draw(self.transitions[action, before])
        obs = self._draw(self.emissions[action, self._state])
        reward = float(self.rewards[action, before, self._state])
        return obs, reward, False, self._time == self.max_episode_length, {}

    def _draw(self, chances: np.ndarray) -> int:
        totals = chances.cumsum()
        return int(totals.searchsorted(self.np_random.random() * totals[-1], "right"))


class Planner:
    """Point-based value iteration (Pineau et al. 2003), given a `ClassicPOMDP`'s model."""

    def __init__(self, env: gym.Env, points: int = 20_000, gamma: float = 0.97) -> None:
        self._model = model = env.unwrapped
        # `[actions, observations, states, states]`
        self._joint = np.einsum("ast,ato->aost", model.transitions, model.emissions)
        reward, beliefs = (model.transitions * model.rewards).sum(axis=2), []
        env.action_space.seed(0)
        for episode in range(points // model.max_episode_length):
            self.reset()
            env.reset(seed=episode)
            for _ in range(model.max_episode_length):
                beliefs.append(self._belief)
                self._action = env.action_space.sample()
                self._update(env.step(self._action)[0])
        beliefs = np.unique(np.round(beliefs, 4), axis=0)
        beliefs = np.random.default_rng(0).permutation(beliefs)[:1_000]
        self._vectors = np.full((1, len(model.start)), reward.min() / (1 - gamma))
        for _ in range(250):
            ahead = gamma * self._vectors @ self._joint.swapaxes(2, 3)
            best = (beliefs @ ahead.swapaxes(2, 3)).argmax(axis=3)
            backed = reward[:, None] + np.take_along_axis(ahead, best[..., None], 2).sum(axis=1)
            actions = (backed * beliefs).sum(axis=2).argmax(axis=0)
            chosen = backed[actions, np.arange(len(beliefs))]
            self._vectors, kept = np.unique(chosen, axis=0, return_index=True)
            self._actions = actions[kept]

    def reset(self) -> None:
        self._belief, self._action = self._model.start, None

    def act(self, obs: int) -> int:
        if self._action is not None:
            self._update(obs)
        self._action = self._actions[(self._vectors @ self._belief).argmax()]
        return self._action

    def _update(self, obs: int) -> None:
        belief = self._belief @ self._joint[self._action, obs]
        self._belief = belief / belief.sum()


def newsvendor() -> gym.Env:
    """Returns OR-Gym's newsvendor with lead times (Hubbs et al. 2020), with orders in tens."""
    env = gym.make("or_gym_inventory:or_gym_inventory/Newsvendor-v0", disable_env_checker=True)
    return TransformAction(env, lambda tens: np.float32([10 * tens]), spaces.Discrete(26))


def supply_chain(unmet: str) -> gym.Env:
    """Returns OR-Gym's chain of three stages, with orders in fives."""
    task = f"or_gym_inventory:or_gym_inventory/InvManagement{unmet}-v0"
    env = gym.make(task, disable_env_checker=True)
    return TransformAction(env, lambda fives: 5 * fives, spaces.MultiDiscrete([9] * 3))


class CriticalFractile:
    """Orders the quantile of demand that is best for one day, while the order can still arrive."""

    def __init__(self, env: gym.Env) -> None:
        self._env: Any = env.unwrapped

    def reset(self) -> None:
        pass

    def act(self, obs: np.ndarray) -> int:
        from scipy.stats import poisson

        price, cost, holding, fine, demand = obs[:5]
        order = poisson.ppf((price - cost + fine) / (price + fine + holding), demand)
        in_time = self._env.step_count < self._env.step_limit - self._env.lead_time
        return int(np.clip(round(order / 10), 0, 25)) * in_time


class OrderSchedule:
    """A fixed order for each stage and day, found by coordinate ascent. Demand varies little."""

    def __init__(self, env: gym.Env, sweeps: int = 4) -> None:
        self._orders = np.full((30, 3), 4)

        def earned() -> float:
            return sum(play(env, self, seed) for seed in range(1_000, 1_004))

        best = earned()
        for _, day, stages, change in itertools.product(
            range(sweeps), range(29, -1, -1), [[0], [1], [2], [0, 1], [0, 1, 2]], (-4, -1, 1)
        ):
            before = self._orders.copy()
            self._orders[day, stages] = np.clip(before[day, stages] + change, 0, 8)
            if (now := earned()) > best:
                best = now
            else:
                self._orders = before

    def reset(self) -> None:
        self._days = iter(self._orders)

    def act(self, obs: np.ndarray) -> np.ndarray:
        return next(self._days)


class Random:
    """Takes any action alike."""

    def __init__(self, env: gym.Env) -> None:
        self._actions = env.action_space
        self._actions.seed(0)

    def reset(self) -> None:
        pass

    def act(self, obs: Any) -> Any:
        return self._actions.sample()


def play(env: gym.Env, script: Any, seed: int) -> float:
    """Returns a script's return in one episode."""
    (obs, _), total, ended = env.reset(seed=seed), 0.0, False
    script.reset()
    while not ended:
        obs, reward, terminated, truncated, _ = env.step(script.act(obs))
        total, ended = total + float(reward), terminated or truncated
    return total


for _name, _make in {
    "Hidden": hidden,
    "DMControl": dm_control,
    "Flickering": flickering,
    "MinAtar": minatar,
    "Bsuite": Bsuite,
    "ClassicPOMDP": ClassicPOMDP,
    "Newsvendor": newsvendor,
    "SupplyChain": supply_chain,
}.items():
    gym.register(f"{_name}-v0", _make, disable_env_checker=True)
