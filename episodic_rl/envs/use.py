"""Noticing that an env which a user lent us has been used elsewhere."""

from typing import Any

import gymnasium as gym


class UseDetector:
    """Holds on to the attributes of an env and its wrappers. A step or a reset replaces some."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._held = _attributes(env)

    def was_used(self) -> bool:
        """Whether any attribute has been replaced since."""
        return list(map(id, _attributes(self._env))) != list(map(id, self._held))


def _attributes(env: Any) -> list[Any]:
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        return []
    own = vars(env)
    inner = [own.get("env"), *own.get("envs", ())]
    return [*own.values(), *(value for part in inner for value in _attributes(part))]
