"""Wrappers that make a fully observed env need memory."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs


class HideObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """Removes entries from a vector observation.

    Args:
        env: An env whose observations are a Box with one axis.
        indices: The entries to remove.
    """

    def __init__(self, env: gym.Env, indices: Sequence[int]) -> None:
        RecordConstructorArgs.__init__(self, indices=indices)
        super().__init__(env)
        space: Any = env.observation_space
        if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
            raise ValueError(f"HideObservation needs a Box with one axis, not {space}; flatten it")
        size = space.shape[0]
        if not all(-size <= i < size for i in indices) or len({i % size for i in indices}) == size:
            raise ValueError(f"indices is {indices}; name some, but not all, of {size} entries")
        self._kept = np.delete(np.arange(size), list(indices))
        low, high = space.low[self._kept], space.high[self._kept]
        self.observation_space = gym.spaces.Box(low, high, dtype=low.dtype.type)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        """Returns the entries that are kept."""
        return np.asarray(observation)[self._kept]


class FlickerObservation(gym.ObservationWrapper, RecordConstructorArgs):
    """Replaces observations with zeros at random (Hausknecht and Stone 2015).

    Args:
        env: An env whose observations are a Box. Its bounds are widened to include zero.
        probability: The chance that an observation is blanked.
    """

    def __init__(self, env: gym.Env, probability: float = 0.5) -> None:
        RecordConstructorArgs.__init__(self, probability=probability)
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box):
            raise ValueError(f"FlickerObservation needs a Box, not {space}; flatten it")
        if not 0 <= probability <= 1:
            raise ValueError(f"probability is {probability}; it must be from 0 to 1")
        self.probability = probability
        low, high = np.minimum(space.low, 0), np.maximum(space.high, 0)
        self.observation_space = gym.spaces.Box(low, high, dtype=low.dtype.type)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        """Returns the observation or zeros, by the env's own random stream."""
        blank = self.np_random.random() < self.probability
        return np.zeros_like(observation) if blank else observation
