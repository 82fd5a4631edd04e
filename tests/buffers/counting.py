"""An env in a module of its own, which spawned workers can import quickly."""

from typing import ClassVar

import gymnasium as gym
from gymnasium import spaces


class Counting(gym.Env):
    """Shows `100 * length + 10 * episode + step`. Length 1 truncates, and others terminate."""

    number: ClassVar = spaces.Discrete(1_000)
    observation_space = spaces.Dict(count=number)
    action_space = spaces.Discrete(2)

    def __init__(self, length):
        self.length, self.count = length, 100 * length

    def reset(self, *, seed=None, options=None):
        self.count += 10 - self.count % 10
        return {"count": self.count}, {"twice": 2 * self.count}

    def step(self, action):
        self.count += 1
        ended = self.count % 10 == self.length
        flags = ended and self.length > 1, ended and self.length == 1
        return {"count": self.count}, float(self.count), *flags, {"twice": 2 * self.count}
