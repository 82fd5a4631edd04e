"""memorax's PQN in the speed benchmark. See `contest.py` for the rules.

It needs an environment of its own, built from `memorax-requirements.txt`.
"""

import argparse
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from contest import EPISODES, Race
from gymnasium.vector import VectorEnv
from gymnax.environments.spaces import Discrete
from memorax import PQN, PQNConfig
from memorax.networks import MLP, RNN, FeatureExtractor, LRUCell, Memoroid, Network, heads

ENVS = 16


class Settings(NamedTuple):
    gamma: float
    exploration_steps: int
    learning_rate: float = 2e-3
    gru_lambda: float = 0.6
    lru_lambda: float = 0.5


SETTINGS = {
    "RepeatPreviousEasy": Settings(gamma=0.9, exploration_steps=20_000),
    "RepeatFirstEasy": Settings(gamma=0.9, exploration_steps=20_000),
    "PositionOnlyCartPoleEasy": Settings(
        gamma=0.98, exploration_steps=50_000, learning_rate=1e-3, gru_lambda=0.8, lru_lambda=0.8
    ),
    "RepeatPreviousMedium": Settings(gamma=0.5, exploration_steps=20_000),
}


class HostEnv:
    """Gymnasium envs behind the gymnax interface, which is the one that memorax drives.

    memorax calls `reset` and `step` under `vmap`, so each callback gets the whole batch. The env
    state is a token that passes through every callback, which keeps them in order.
    """

    def __init__(self, envs: VectorEnv, seed: int) -> None:
        self.envs = envs
        self.seed = seed
        self.actions = int(envs.single_action_space.n)
        self.obs_spec = jax.ShapeDtypeStruct(envs.single_observation_space.shape, np.float32)

    def action_space(self, params: None) -> Discrete:
        space = Discrete(self.actions)
        space.dtype = jnp.int32
        return space

    def reset(self, key: jax.Array, params: None) -> tuple[jax.Array, jax.Array]:
        def reset(_: jax.Array) -> np.ndarray:
            return self.envs.reset(seed=self.seed)[0]

        obs = jax.pure_callback(reset, self.obs_spec, key, vmap_method="expand_dims")
        return obs, jnp.zeros((), bool)

    def step(self, key: jax.Array, token: jax.Array, action: jax.Array, params: None) -> tuple:
        def step(_: jax.Array, actions: jax.Array) -> tuple[np.ndarray, ...]:
            obs, rewards, terminated, truncated, _ = self.envs.step(np.asarray(actions))
            return obs, rewards.astype(np.float32), terminated | truncated

        shapes = self.obs_spec, jax.ShapeDtypeStruct((), np.float32), jax.ShapeDtypeStruct((), bool)
        obs, reward, done = jax.pure_callback(
            step, shapes, token, action, vmap_method="expand_dims"
        )
        return obs, done, reward, done, {}


class Head(nn.Module):
    """A normalised hidden layer, then the Q-values."""

    width: int
    actions: int

    @nn.compact
    def __call__(self, x: jax.Array, **_: Any) -> tuple[jax.Array, dict]:
        return heads.DiscreteQNetwork(self.actions)(MLP(self.width, normalizer=nn.LayerNorm)(x))


def make_agent(race: Race) -> PQN:
    settings = SETTINGS[race.task]
    if race.args.core == "gru":
        width, rollout, td_lambda = 64, 32, settings.gru_lambda
        core = RNN(cell=nn.GRUCell(width))
    else:
        width, rollout, td_lambda = 64, 128, settings.lru_lambda
        core = Memoroid(cell=LRUCell(width, hidden_dim=128, r_min=0.9, r_max=0.999))
    env = HostEnv(race.make_envs(ENVS, reward_scale=10), seed=ENVS * race.seed)
    encoder = FeatureExtractor(MLP(width, normalizer=nn.LayerNorm))
    return PQN(
        cfg=PQNConfig(
            name="pqn",
            num_envs=ENVS,
            num_eval_envs=0,
            num_steps=rollout,
            gamma=settings.gamma,
            td_lambda=td_lambda,
            num_minibatches=4,
            update_epochs=4,
        ),
        env=env,
        env_params=None,
        q_network=Network(encoder, core, Head(width, env.actions)),
        optimizer=optax.chain(optax.clip_by_global_norm(1), optax.adam(settings.learning_rate)),
        epsilon_schedule=optax.linear_schedule(1.0, 0.05, settings.exploration_steps),
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--core", choices=["gru", "lru"], default="gru")
    race = Race.from_command_line(parser)
    agent = make_agent(race)
    key, state = agent.init(jax.random.PRNGKey(race.seed))

    @jax.jit
    def greedy(params: Any, obs: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        unset = jnp.zeros((EPISODES, 1), bool)
        memory, (values, _) = agent.q_network.apply(
            params, obs[:, None], unset, action=None, reward=None, done=unset, initial_carry=memory
        )
        return values[:, 0].argmax(-1), memory

    def act(obs: np.ndarray, memory: Any) -> tuple[jax.Array, Any]:
        if memory is None:
            memory = agent.q_network.initialize_carry((EPISODES, None))
        return greedy(state.params, obs, memory)

    steps = 0
    while True:
        key, state, _ = jax.block_until_ready(agent.train(key, state, agent.cfg.batch_size))
        steps += agent.cfg.batch_size
        if race.check(steps, lambda: race.play(act)):
            break


if __name__ == "__main__":
    main()
