"""Other libraries' JAX envs as `JaxEnv`s. Neither library's JAX code is imported here."""

from typing import Any

import gymnasium as gym
import numpy as np
from jax import Array


class FromFunctional:
    """Adapts one of Gymnasium's functional envs.

    Args:
        id: Its id, such as "phys2d/CartPole-v1".
    """

    def __init__(self, id: str) -> None:
        env: Any = gym.make(id)
        if not hasattr(env.unwrapped, "func_env"):
            raise ValueError(f"{id} is not a functional env; train it with RecurrentDQN")
        self._env = env.unwrapped.func_env
        self._params = self._env.get_default_params()
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_episode_steps = env.spec.max_episode_steps

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self._env.initial(key, self._params)
        return state, self._env.observation(state, key, self._params)

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Any, Array, Array]:
        env, rest = self._env, (key, self._params)
        after = env.transition(state, action, *rest)
        reward = env.reward(state, action, after, *rest)
        return after, env.observation(after, *rest), reward, env.terminal(after, *rest)


class FromGymnax:
    """Adapts a gymnax env with discrete actions.

    Args:
        env: The env, as `gymnax.make` returns it.
        params: Its parameters.
    """

    def __init__(self, env: Any, params: Any) -> None:
        self._env, self._params = env, params
        space = env.observation_space(params)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, tuple(np.atleast_1d(space.shape)))
        self.action_space = gym.spaces.Discrete(env.num_actions)
        self.max_episode_steps = int(params.max_steps_in_episode)

    def reset(self, key: Array) -> tuple[Any, Any]:
        obs, state = self._env.reset_env(key, self._params)
        return state, obs

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Any, Array, Array]:
        obs, state, reward, terminated, *_ = self._env.step_env(key, state, action, self._params)
        return state, obs, reward, terminated
