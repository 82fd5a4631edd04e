"""CartPole in which speed has to be inferred from memory."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control.cartpole import CartPoleEnv


class HiddenVelocityCartPole(CartPoleEnv):
    """Gymnasium's CartPole, showing only the cart's position and the pole's angle.

    The registered task is truncated after 200 steps, so its best return is 200.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        full: Any = self.observation_space
        self.observation_space = gym.spaces.Box(full.low[::2], full.high[::2])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        obs, info = super().reset(seed=seed, options=options)
        return obs[::2], info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        obs, reward, terminated, truncated, info = super().step(action)
        return obs[::2], reward, terminated, truncated, info
