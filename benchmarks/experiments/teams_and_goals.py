"""Scores the default agents on cooperative teams, and on tasks with goals."""

import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
import pettingzoo
from harness import tables
from harness.records import SEEDS, Records, Run, median_and_seeds
from peers import recurrent_iql

RECORDS = Records("teams-and-goals")
TEAM_EPISODES, GOAL_EPISODES = 500, 100


def signalling() -> pettingzoo.ParallelEnv:
    sys.path.insert(0, str(tables.ROOT / "examples"))
    from team import Signalling

    return Signalling()


def spread() -> pettingzoo.ParallelEnv:
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


class Foraging(pettingzoo.ParallelEnv):
    """Level-Based Foraging (Papoudakis et al. 2021). Each agent is paid the whole team's reward."""

    possible_agents, max_cycles = (0, 1), 50

    def __init__(self) -> None:
        self._env = gym.make("lbforaging:Foraging-2s-8x8-2p-2f-coop-v3", disable_env_checker=True)

    def observation_space(self, agent: int) -> gym.Space:
        return self._env.observation_space[agent]

    def action_space(self, agent: int) -> gym.Space:
        return self._env.action_space[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.agents = list(self.possible_agents)
        return dict(enumerate(self._env.reset(seed=seed)[0])), {}

    def step(self, actions: dict[int, int]) -> tuple[dict, ...]:
        obs, rewards, over, cut, _ = self._env.step([actions[agent] for agent in self.agents])
        shared = (dict.fromkeys(self.agents, x) for x in (sum(rewards), over, cut))
        result = dict(enumerate(obs)), *shared, {}
        self.agents = [] if over or cut else self.agents
        return result


def fetch_reach() -> gym.Env:
    """Returns FetchReach with only the gripper's position, and not the velocities."""
    env = gym.make("gymnasium_robotics:FetchReach-v4")
    space = gym.spaces.Dict({**env.observation_space, "observation": gym.spaces.Box(-9, 9, (5,))})
    return gym.wrappers.TransformObservation(
        env, lambda obs: obs | {"observation": np.float32(obs["observation"][:5])}, space
    )


def parking() -> gym.Env:
    return gym.make("highway_env:parking-v0")


TASKS: dict[str, dict[str, tuple[str, int, Run]]] = {
    "teams": {
        "Signal and remember": ("signalling", 60_000, {}),
        "The same, with `core=none`": ("signalling", 60_000, {"core": "none"}),
        "simple_spread_v4": ("spread", 500_000, {}),
        "The same, by IQL with a discount of 0.9": ("spread", 2_000_000, {"iql": 0.9}),
        "Foraging-2s-8x8-2p-2f-coop-v3": ("Foraging", 500_000, {}),
        "The same, by IQL with a discount of 0.99": ("Foraging", 2_000_000, {"iql": 0.99}),
    },
    "goals": {
        "FetchReach-v4, velocities hidden": ("fetch_reach", 30_000, {}),
        "The same, with `hindsight=False`": ("fetch_reach", 30_000, {"hindsight": False}),
        "parking-v0": ("parking", 100_000, {}),
    },
}


def runs(env: str, steps: int, settings: Run) -> list[Run]:
    return [{"env": env, "steps": steps, "settings": settings, "seed": seed} for seed in SEEDS]


def measure(run: Run) -> Run:
    import episodic_rl as erl

    make, goals = globals()[run["env"]], run["env"] in ("fetch_reach", "parking")
    if gamma := run["settings"].get("iql"):
        score = recurrent_iql.train(make, run["steps"], run["seed"], gamma, TEAM_EPISODES)
        return {"return": round(score, 4), "seconds": round(time.process_time())}
    kind: Any = erl.RecurrentSAC if goals else erl.RecurrentDQN
    agent = kind(make, seed=run["seed"], **run["settings"])
    agent.train(run["steps"], progress=False)
    seconds, result = time.process_time(), agent.evaluate(GOAL_EPISODES if goals else TEAM_EPISODES)
    return {
        "return": round(result.success_rate if goals else result.mean, 4),
        "seconds": round(seconds),
    }


def stages() -> list[list[Run]]:
    return [[run for tasks in TASKS.values() for task in tasks.values() for run in runs(*task)]]


def draw() -> None:
    for name, tasks in TASKS.items():
        rows = [
            [title, task[1], *median_and_seeds([x["return"] for x in RECORDS.of(runs(*task))])]
            for title, task in tasks.items()
        ]
        tables.publish(name, tables.table(["Task", "Steps", "Median", "Seeds"], rows))
