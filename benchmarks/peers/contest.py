"""The stopwatch that every contestant in the race with memory shares.

A contestant runs as `python SCRIPT TASK --seed N --limit SECONDS`. The clock starts at the
`time.time()` given in the environment variable `RACE_START`, so that imports are timed, and it
pauses for evaluation. The last line on stdout is the result as JSON; progress goes to stderr.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Self

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401 (registers the tasks)
from gymnasium.vector import AutoresetMode, SyncVectorEnv

TARGET = 0.95
EPISODES = 32


class Race:
    """One contestant's timed run on one task."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.task: str = args.task
        self.seed: int = args.seed
        self.limit: float = args.limit
        self.env_id = f"popgym-{self.task}-v0"
        self._start = float(os.environ.get("RACE_START", time.time()))
        self._next_evaluation = 1000
        self._evaluation_envs: SyncVectorEnv | None = None

    @classmethod
    def from_command_line(cls, parser: argparse.ArgumentParser | None = None) -> Self:
        """Reads the task, seed and limit. Any options already in `parser` end up in `args`."""
        parser = parser or argparse.ArgumentParser()
        parser.add_argument("task", help="POPGym's name for it")
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--limit", type=float, default=150.0, help="seconds on the clock")
        return cls(parser.parse_args())

    @property
    def seconds(self) -> float:
        """The time since the start, less the time spent evaluating."""
        return time.time() - self._start

    def check(
        self, steps: int, evaluate: Callable[[], float], wait: Callable[[], object] | None = None
    ) -> bool:
        """Evaluates off the clock if that is due, and says whether the race is over.

        Args:
            steps: Env steps taken so far.
            evaluate: Gives the greedy policy's mean return over `EPISODES` fresh episodes.
            wait: Blocks until training that runs in the background has finished. It is called
                before the clock pauses, so that no training goes untimed.
        """
        if steps < self._next_evaluation and self.seconds < self.limit:
            return False
        if wait is not None:
            wait()
        seconds = self.seconds
        score = float(evaluate())
        print(f"{seconds:7.2f} s {steps:8d} steps  return {score:6.3f}", file=sys.stderr)
        if score >= TARGET or seconds >= self.limit:
            solved = score >= TARGET and seconds <= self.limit
            result = {"seconds": seconds, "steps": int(steps), "return": score, "solved": solved}
            print(json.dumps(result), flush=True)
            return True
        self._next_evaluation = steps + max(1000, steps // 20)
        self._start = time.time() - seconds
        return False

    def make_env(self, reward_scale: float = 1.0) -> gym.Env:
        """The task as the peers see it: one-hot cards, or the pole's angle multiplied by 10."""
        env = gym.make(self.env_id, disable_env_checker=True)
        space = env.observation_space
        if isinstance(space, gym.spaces.Discrete):
            one_hot = np.eye(space.n, dtype=np.float32)
            encoded = gym.spaces.Box(0, 1, (int(space.n),))
            env = gym.wrappers.TransformObservation(env, lambda card: one_hot[card], encoded)
        else:
            scale = np.array([1, 10], np.float32)
            scaled = gym.spaces.Box(space.low * scale, space.high * scale)
            env = gym.wrappers.TransformObservation(env, lambda obs: obs * scale, scaled)
        return gym.wrappers.TransformReward(env, lambda reward: reward * reward_scale)

    def make_envs(self, count: int, reward_scale: float = 1.0) -> SyncVectorEnv:
        """`count` copies of `make_env`, each reset in the step that ends its episode."""
        return SyncVectorEnv(
            [lambda: self.make_env(reward_scale)] * count, autoreset_mode=AutoresetMode.SAME_STEP
        )

    def play(self, act: Callable[[np.ndarray, object], tuple[np.ndarray, object]]) -> float:
        """The mean return of `EPISODES` fresh episodes of `make_env`, played side by side.

        Args:
            act: Maps observations `[EPISODES, features]` and its memory, which is None at first,
                to actions `[EPISODES]` and its next memory.
        """
        if self._evaluation_envs is None:
            self._evaluation_envs = self.make_envs(EPISODES)
            self._evaluation_envs.reset(seed=1_000_000 + EPISODES * self.seed)
        envs = self._evaluation_envs
        obs, _ = envs.reset()
        memory, returns, playing = None, np.zeros(EPISODES), np.ones(EPISODES, bool)
        while playing.any():
            actions, memory = act(obs, memory)
            obs, rewards, terminated, truncated, _ = envs.step(np.asarray(actions))
            returns += rewards * playing
            playing &= ~(terminated | truncated)
        return float(returns.mean())
