"""Recurrent Q-learning from episodic replay."""

import dataclasses
import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np

from episodic_rl import archive
from episodic_rl.buffers import EpisodicBuffer
from episodic_rl.config import RecurrentConfig
from episodic_rl.envs.source import EnvLike, EnvSource
from episodic_rl.errors import DivergedError, notify
from episodic_rl.recurrent import learner, sizing
from episodic_rl.recurrent.compiling import with_current_settings
from episodic_rl.recurrent.feeds import DeviceFeed, HostFeed
from episodic_rl.recurrent.model import Model, Weights, placement_for
from episodic_rl.recurrent.placement import default_device
from episodic_rl.recurrent.q_function import RecurrentQ, saved_config
from episodic_rl.runs import schedules
from episodic_rl.runs.agent import Agent
from episodic_rl.runs.state import NETWORK, REPLAY


class RecurrentDQN(Agent):
    """A Q-learning agent with memory, for a partially observed Gymnasium env.

    A round of updates runs in a thread while the envs are stepped. The envs always act with the
    weights from before that round, so the outcome does not depend on which is faster.

    Args:
        env: A Gymnasium id, a function that returns an env, an env, or a vector env.
        config: The settings, whole. Keyword arguments are laid over them.
        env_kwargs: Keyword arguments for the id or the function.
        seed: Seeds the network, the envs, exploration and replay. By default one is drawn.
        **fields: Any fields of `RecurrentConfig`.
    """

    config: RecurrentConfig
    buffer: EpisodicBuffer
    _actor: RecurrentQ
    _KIND, _Q = "recurrent", RecurrentQ
    _MORE_UPDATES = sizing.MORE_UPDATES
    _horizon = 0

    def __init__(
        self,
        env: EnvLike,
        *,
        config: RecurrentConfig | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **fields: Any,
    ) -> None:
        config = RecurrentConfig.build(config, fields)
        self._setup(EnvSource(env, env_kwargs), config, seed)

    @classmethod
    def load(
        cls,
        path: archive.PathLike,
        *,
        env: EnvLike | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        core: Any = None,
    ) -> Self:
        """Returns a saved agent, ready to go on training.

        Args:
            path: A saved file, or a run folder.
            env: The env, if the agent was built with your own and not with an id.
            env_kwargs: Keyword arguments for that env.
            core: The core, if the agent was built with one of your own.
        """
        return cls._load(path, env, env_kwargs, core)

    def _setup(self, source: EnvSource, config: Any, seed: int | None) -> None:
        self._process, self._processes = jax.process_index(), jax.process_count()
        if self._processes > 1 and (source.given is not None or config.replay == "device"):
            raise ValueError(
                "processes that learn together must keep in step; pass an env id or a function, "
                "and leave replay on the host"
            )
        self._round: Future | None = None
        self._report: dict[str, np.ndarray] | None = None
        super()._setup(source, config, seed)

    def _build(self, **buffer_arguments: Any) -> None:
        config, limit = self.config, self._source.episode_limit
        horizon = self._horizon or sizing.horizon(config, limit)
        spaces = self.observation_space, self.action_space
        self._model = model = Model(config, *spaces, horizon, self._seed_for(NETWORK))
        length = sizing.first_sequence_len(config, limit, self.num_envs)
        windows = sizing.stores_carry(config, limit, length)
        self.buffer = EpisodicBuffer(
            sequence_len=length,
            burn_in=config.burn_in,
            pack=True,
            carry_size=model.carry.size if windows else 0,
            **buffer_arguments,
        )
        self._actor = RecurrentQ(model, model.initial)
        self._feed: HostFeed | DeviceFeed | None = None
        self._place(learner.initial_state(model, model.initial))
        self._thread = ThreadPoolExecutor(1, "learner")

    def _place(self, state: learner.LearnerState) -> None:
        self.device = self._placement = placement_for(self._model)
        self._learner = self._placement.replicate(state)

    def _learn(self) -> float:
        config, progress = self.config, self._progress
        self._wait()
        self._absorb_report()
        if jax.default_device.value and default_device() != self._placement.first:
            self._place(self._placement.fetch(self._learner))
            self._feed = self._feed and self._make_feed(self._feed.waiting)
        self._feed = self._feed or self._make_feed()
        if self._agree(not self.buffer.can_sample()):  # a small buffer holds only open episodes
            return sizing.round_steps(config, self.buffer.sequence_len)
        length = self.buffer.sequence_len
        if progress.longest > length and config.stored_carry and not self.buffer.carry_size:
            notify(
                f"episodes outlast the {length} steps that the env stated, so replay cuts their "
                "memory short; build the agent with a sequence_len that covers them"
            )
        weights = Weights(self._learner.params, self._learner.normaliser)
        self._actor = RecurrentQ(self._model, self._placement.fetch(weights))
        run = self._feed.prepare(
            schedules.learning_rate(config, self.steps, progress.span),
            schedules.priority_beta(config, self.steps, progress.span),
        )
        self._round = self._thread.submit(with_current_settings(run), self._learner)
        progress.updates += sizing.UPDATES_PER_ROUND
        return sizing.round_steps(config, self.buffer.sequence_len)

    def _wait(self) -> None:
        if self._round is not None:
            self._learner, self._report = self._round.result()
            self._round = None

    def _check(self) -> None:
        self._wait()
        if self._report is not None and not self._report["finite"].all():
            self._report = None
            raise DivergedError

    def _absorb_report(self) -> None:
        """Takes in the last round's results. That happens only here, wherever a run was saved."""
        self._check()
        if report := self._report:
            self._progress.tally.add({name: report[name].mean() for name in learner.METRICS})
            if self.config.prioritized:
                own = np.split(report["errors"], self._processes, axis=1)[self._process]
                self.buffer.update_priorities(report["id"], own.reshape(report["id"].shape))
        self._report = None

    def _make_feed(self, waiting: np.ndarray | None = None) -> HostFeed | DeviceFeed:
        config, buffer, progress = self.config, self.buffer, self._progress
        if config.sequence_len is None and not progress.updates:
            longest = max(progress.longest, max(buffer._store.open) - 1)
            limit, first = self._source.episode_limit, buffer.sequence_len
            length = sizing.settled_sequence_len(first, limit, progress.shortest, longest)
            if (length := self._agree(length)) < first:
                buffer._shorten(length)
        model = self._model.using(self._placement.backend)
        arguments = (model, buffer, self._placement, model.rows(buffer.sequence_len))
        if config.replay == "device" or (config.replay == "auto" and self._replay_suits_device()):
            return DeviceFeed(*arguments, self._seed_for(REPLAY), waiting)
        return HostFeed(*arguments)

    def _replay_suits_device(self) -> bool:
        device = self._placement.first
        if not self._placement.backend.parallel or self.config.prioritized:
            return False
        memory = device.memory_stats() or {}
        free = memory.get("bytes_limit", math.inf) - memory.get("bytes_in_use", 0)
        return self.config.devices == self._processes == 1 and self.buffer.nbytes < free / 2

    def _agree(self, value: int) -> int:
        if self._processes == 1:
            return value
        from jax.experimental import multihost_utils

        self._wait()  # two collectives at once could reach the processes in different orders
        return int(multihost_utils.process_allgather(np.int32(value)).max())

    def _snapshot(self) -> RecurrentQ:
        self._wait()
        return RecurrentQ(self._model, self._placement.fetch(self._learner.best(self.config)))

    def _learner_state(self) -> dict[str, Any]:
        self._wait()
        return {
            "state": self._saved_state(),
            "actor": self._model.to_saved(self._actor.weights),
            "sequence_len": self.buffer.sequence_len,
            "report": self._report,
            "waiting": self._feed and self._feed.waiting,
        }

    def _saved_state(self) -> dict[str, Any]:
        state = self._placement.fetch(self._learner)
        return state._asdict() | {
            "normaliser": state.normaliser._asdict(),
            "optimiser": jax.tree.leaves(state.optimiser),
        }

    def _restore_learner(
        self, learner: Mapping[str, Any], buffer: Mapping[str, Any] | None
    ) -> None:
        saved = archive.like(learner["state"], self._saved_state(), "learner")
        saved["normaliser"] = list(saved["normaliser"].values())
        leaves = jax.tree.leaves(list(saved.values()))
        state = jax.tree.unflatten(jax.tree.structure(self._learner), leaves)
        self._learner = self._placement.replicate(state)
        self._actor = RecurrentQ(self._model, self._model.from_saved(learner["actor"]))
        if learner["sequence_len"] < self.buffer.sequence_len:
            self.buffer._shorten(learner["sequence_len"])
        if buffer is not None:
            self.buffer._restore(buffer)
            self._report = learner["report"] if self._processes == 1 else None
            if self._progress.updates:
                self._feed = self._make_feed(learner["waiting"])

    def _saved_config(self, policy: Mapping[str, Any], code: Any) -> RecurrentConfig:
        self._horizon = policy["horizon"]
        config = saved_config(policy, code)
        if config.devices > jax.local_device_count():
            notify(f"the agent was saved with devices={config.devices}; here it uses one")
            return dataclasses.replace(config, devices=1)
        return config
