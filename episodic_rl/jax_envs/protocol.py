"""What `train_on_device` asks of an env."""

from typing import Any, Protocol

from gymnasium import spaces
from jax import Array


class JaxEnv(Protocol):
    """One env, as two functions that can be jitted and vmapped. It never resets itself.

    Attributes:
        observation_space: A Gymnasium space.
        action_space: Gymnasium's Discrete or MultiDiscrete.
        max_episode_steps: Where the loop truncates an episode, or None for never.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    max_episode_steps: int | None

    def reset(self, key: Array) -> tuple[Any, Any]:
        """Returns a first state, which is any tree of arrays, and its observation."""

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Any, Array, Array]:
        """Returns the next state, its observation, the reward, and whether the task terminated."""
