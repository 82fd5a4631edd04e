"""The wrapper around each env that an agent steps: it names faults and can replay an episode."""

import zlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from episodic_rl.errors import EnvError
from episodic_rl.spaces import Spec

MAX_REPLAY = 100_000  # actions of one episode that are kept, so that an endless one stays bounded


class Guard(gym.Wrapper):
    """Hands on checked copies of observations, and keeps a journal of the open episode.

    The journal is the random state from before the reset, the actions since, and a checksum of
    the observations. That restores an episode without pickling the env.
    """

    def __init__(self, env: gym.Env, space: gym.Space, index: int) -> None:
        super().__init__(env)
        self.observation_space = space
        self._spec, self._index = Spec(space), index
        self._seed: int | None = None
        self._random: Mapping[str, Any] | None = None
        self._actions: list[Any] = []
        self._checksum = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is None:
            self._random = self.np_random.bit_generator.state
        else:
            self._seed, self._random = seed, None
        self._actions, self._checksum = [], 0
        try:
            obs, info = self.env.reset(seed=seed, options=options)
            return self._copy(obs), _kept(info)
        except Exception as error:
            raise self._fault("reset", error) from error

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        if len(self._actions) <= MAX_REPLAY:
            self._actions.append(action.tolist())
        try:
            obs, reward, terminated, truncated, info = self.env.step(action)
            return self._copy(obs), float(reward), bool(terminated), bool(truncated), _kept(info)
        except Exception as error:
            raise self._fault("step", error) from error

    def journal(self) -> dict[str, Any] | None:
        """Returns what `replay` needs, or None if the episode is too long to replay."""
        if len(self._actions) > MAX_REPLAY:
            return None
        actions = np.array(self._actions, self.action_space.dtype)
        start = {"seed": self._seed, "random": self._random}
        return {**start, "actions": actions, "checksum": self._checksum}

    def replay(self, journals: list[Mapping[str, Any]]) -> bool:
        """Replays this env's journal, and says whether the same observations came back."""
        journal = journals[self._index]
        self.reset(seed=journal["seed"])
        if journal["random"] is not None:
            self.np_random.bit_generator.state = journal["random"]
            self.reset()
        ended = any(any(self.step(action)[2:4]) for action in journal["actions"])
        return not ended and self._checksum == journal["checksum"]

    def _copy(self, obs: Any) -> Any:
        # The env may reuse its array, which would overwrite a final observation at the reset.
        parts = [np.array(part, order="C") for part in self._spec.check(obs, "its observation")]
        for part in parts:
            self._checksum = zlib.crc32(part.data, self._checksum)
        return self._spec.unflatten(parts)

    def _fault(self, method: str, error: Exception) -> EnvError:
        message = f"env {self._index} failed in {method}: {type(error).__name__}: {error}"
        if "values to unpack" in message or "keyword argument 'seed'" in message:
            message += f". If it follows the old gym API, {OLD_GYM_REMEDY}"
        return EnvError(message)


OLD_GYM_REMEDY = (
    "port it to gymnasium.Env, where reset(seed=, options=) returns (obs, info) and step returns "
    "five values, or wrap it with the shimmy package"
)


def _kept(info: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the entries that nobody reads: a vector env is slow to merge them."""
    if "action_mask" not in info:
        return {}
    mask = info["action_mask"]
    return {"action_mask": tuple(map(np.array, mask)) if type(mask) is tuple else np.array(mask)}
