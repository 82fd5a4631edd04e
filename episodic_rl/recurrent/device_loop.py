"""Acting, stepping, replay and learning for one seed, as one `lax.scan`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from episodic_rl.jax_envs import JaxEnv
from episodic_rl.recurrent import learner
from episodic_rl.recurrent.device_replay import DeviceReplay, ReplayState, Slots
from episodic_rl.recurrent.feeds import by_update
from episodic_rl.recurrent.learner import LearnerState
from episodic_rl.recurrent.model import Model, Weights
from episodic_rl.runs import schedules
from episodic_rl.runs.acting import Percept
from episodic_rl.spaces import Actions, Spec


class Episodes(NamedTuple):
    """The open episode of each env: its state, what it shows, and its length and return so far."""

    state: Any
    percept: Percept
    length: Array
    total: Array


@dataclasses.dataclass(frozen=True)
class DeviceLoop:
    """The fixed parts of a run: `rounds` times, `vector_steps` of acting and then one `learn`."""

    env: JaxEnv
    model: Model
    replay: DeviceReplay
    rounds: int
    vector_steps: int
    span: int

    def run(self, state: LearnerState, key: Array) -> tuple[LearnerState, dict[str, Array]]:
        """Trains from a fresh state. The report has `[rounds]` sums, and counts to divide by."""
        config, count = self.model.config, self.replay.num_envs

        def one_round(loop: Any, index: Array) -> tuple[Any, dict[str, Array]]:
            state, acting = loop
            keys = jax.random.split(jax.random.fold_in(key, index), self.vector_steps + 1)
            steps = (index * self.vector_steps + jnp.arange(self.vector_steps)) * float(count)
            weights = Weights(state.params, state.normaliser)
            (episodes, carry, replay), ended = jax.lax.scan(
                functools.partial(self._act, weights), acting, (keys[1:], steps)
            )
            replay, batch = self.replay.sample(replay, keys[0])
            # Until the warm-up is over the batch is wholly masked, and `update` skips it.
            batch = batch._replace(mask=batch.mask & (steps[-1] + count >= config.warmup_steps))
            rate = schedules.learning_rate(config, steps[-1] + count, self.span, jnp)
            before = state.updates
            state, report = learner.learn(self.model, state, by_update(batch), rate)
            learned = batch.mask.reshape(len(report["loss"]), -1).any(axis=1)
            sums = {name: (report[name] * learned).sum() for name in learner.METRICS}
            sums |= {"updates": state.updates - before, "diverged": (~report["finite"]).sum()}
            return (state, (episodes, carry, replay)), sums | jax.tree.map(jnp.sum, ended)

        episodes = self._reset(jax.random.fold_in(key, self.rounds))
        carry, first = jnp.zeros((count, self.model.carry.size)), self._slots(episodes, False)
        everyone = jnp.ones(count, bool)
        replay = self.replay.append(self.replay.empty(first), first, carry, everyone)
        loop = (state, (episodes, carry, replay._replace(open=everyone)))
        (state, _), report = jax.lax.scan(one_round, loop, jnp.arange(self.rounds))
        return state, report

    def _act(
        self,
        weights: Weights,
        acting: tuple[Episodes, Array, ReplayState],
        now: tuple[Array, Array],
    ) -> tuple[Any, dict[str, Array]]:
        (episodes, carry, replay), (key, steps) = acting, now
        env, config, count = self.env, self.model.config, self.replay.num_envs
        explore_key, step_key, reset_key = jax.random.split(key, 3)
        carry, q = self.model.act(weights, carry, episodes.percept)
        coin, die = jax.random.uniform(explore_key, (2, count))
        explore = coin < schedules.epsilon(config, steps, self.span, count, jnp)
        action = jnp.where(explore, (die * self.model.actions).astype(int), q.argmax(axis=-1))
        table = jnp.asarray(Actions(env.action_space).decode(range(self.model.actions)))

        keys = jax.random.split(step_key, count)
        state, obs, reward, terminated = jax.vmap(env.step)(keys, episodes.state, table[action])
        reward, terminated = reward.astype(jnp.float32).ravel(), terminated.astype(bool).ravel()
        percept = Percept(self._leaves(obs), action, reward, jnp.zeros(count, bool))
        stepped = Episodes(state, percept, episodes.length + 1, episodes.total + reward)
        ends = terminated | (stepped.length >= (env.max_episode_steps or jnp.inf))
        slots = self._slots(stepped, ends if config.truncation_is_terminal else terminated)
        replay = self.replay.append(replay, slots, carry, jnp.ones(count, bool))

        fresh = self._reset(reset_key)
        replay = self.replay.append(replay, self._slots(fresh, False), carry, ends)
        episodes = jax.vmap(
            lambda end, *both: jax.tree.map(lambda a, b: jnp.where(end, a, b), *both)
        )(ends, fresh, stepped)
        ended = {"episodes": ends, "return": ends * stepped.total, "length": ends * stepped.length}
        return (episodes, carry, replay), ended

    def _reset(self, key: Array) -> Episodes:
        count = self.replay.num_envs
        state, obs = jax.vmap(self.env.reset)(jax.random.split(key, count))
        percept = Percept.first(self._leaves(obs))
        return Episodes(state, percept, jnp.zeros(count, jnp.int32), jnp.zeros(count))

    def _leaves(self, obs: Any) -> list[Any]:
        spec = Spec(self.env.observation_space)
        return [
            x.reshape(-1, *leaf.shape).astype(jax.dtypes.canonicalize_dtype(leaf.dtype))
            for leaf, x in zip(spec.leaves, spec.flatten(obs, "obs"))
        ]

    def _slots(self, episodes: Episodes, terminated: Any) -> Slots:
        obs, action, reward, _ = episodes.percept
        terminated = jnp.broadcast_to(terminated, reward.shape)
        return Slots(obs, {}, action, reward, terminated, episodes.length + 1)
