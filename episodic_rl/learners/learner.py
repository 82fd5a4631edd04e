"""Runs a JAX algorithm's updates from episodic replay, beside the envs."""

import dataclasses
import functools
import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from episodic_rl.actions import Actions, Continuous, discrete
from episodic_rl.algorithms.protocol import metrics_of
from episodic_rl.arrays import Saved
from episodic_rl.buffers import EpisodicBuffer, SequenceBatch
from episodic_rl.buffers.hindsight import GOALS, Hindsight
from episodic_rl.config import CONFIGS, MemoryConfig, SACConfig, schedules
from episodic_rl.datasets.dataset import Episode
from episodic_rl.errors import DivergedError, notify
from episodic_rl.learners import sizing, starting, trees
from episodic_rl.learners.carries import refresh_carries
from episodic_rl.learners.compiling import jit, with_current_settings
from episodic_rl.learners.demonstrations import Demonstrations, imitate_own_actions
from episodic_rl.learners.feeds import DeviceFeed, HostFeed
from episodic_rl.learners.placement import Placement, acting_device, default_device, largest
from episodic_rl.learners.q_function import PackedStep, RecurrentQ
from episodic_rl.policies.q_function import StepInputs
from episodic_rl.training.learner import Origin, Parts, Processes, Setup
from episodic_rl.training.progress import HINDSIGHT, NETWORK, REPLAY, RunState, seed_for


class JaxLearner:
    """A `Learner`. A round of updates runs in a thread while the envs are stepped.

    The envs always act with the weights from before that round, so the outcome does not depend on
    which is faster.

    Attributes:
        learned: The algorithm's state, on the device.
        demonstrations: The dataset that it was given, if any.
        feed: How batches get there. It is made for the first round.
    """

    remedy, needs_env = sizing.MORE_UPDATES, False

    def __init__(self, setup: Setup, origin: Origin) -> None:
        config = setup.config
        assert isinstance(config, MemoryConfig)
        self._config, self._setup, seed = config, setup, seed_for(setup.seed, NETWORK)
        self.demonstrations, dataset, holds_out = starting.data(config, origin)
        limit = setup.episode_limit if setup.online or not dataset else max(dataset.lengths)
        model, weights, inherits = starting.network(config, setup, origin, limit, seed)
        self.layout = starting.layout(config, setup, origin, limit, dataset)
        self.algorithm = starting.algorithm_for(model, setup.masked, inherits)
        self.acting = RecurrentQ(PackedStep(model), weights)
        self.buffer = self._make_buffer(config.buffer_size if setup.online else 0)
        if dataset:
            self.demonstrations = Demonstrations.of(dataset, setup, holds_out, self.buffer)
        self.starts_from_data = bool(self.demonstrations) and not inherits
        self.explorer = setup.explorer(
            jit(config.exploration, acting_device()) if config.exploration else None,
            head_start=inherits or setup.simulated or bool(self.demonstrations),
            arms=model.arms,
            shares=None if weights.shares is None else np.array(weights.shares),
        )
        self._hindsight = setup.compute_reward and Hindsight(setup.compute_reward, config.burn_in)
        self._imitates_itself = self.explorer.risks_its_only_env and isinstance(config, SACConfig)
        self._feeds_offline = False
        self.device = Placement(config.devices)
        self.learned = self.device.replicate(self.algorithm.init(weights, seed))
        self.feed: HostFeed | DeviceFeed | None = None
        self.thread = ThreadPoolExecutor(1, "learner")
        self._round: Future | None = None
        self._report: Saved | None = None

    @staticmethod
    def actions_for(config: MemoryConfig, space: spaces.Space, masked: bool) -> Actions:
        form = functools.partial(discrete, masked=masked)
        return Continuous(space, form) if isinstance(config, SACConfig) else form(space)

    @staticmethod
    def processes(config: MemoryConfig, lent: bool) -> Processes:
        if jax.process_count() == 1:
            return Processes()
        if lent or config.replay == "device":
            raise ValueError(
                "processes that learn together must keep in step; pass an env id or a function, "
                "and leave replay on the host"
            )
        return Processes(jax.process_index(), jax.process_count(), largest)

    @staticmethod
    def saved_q(policy: Saved, parts: Parts) -> RecurrentQ:
        return RecurrentQ.from_state(policy, parts)

    @staticmethod
    def saved_config(policy: Saved, parts: Parts) -> MemoryConfig:
        config: Any = CONFIGS[policy["kind"]].from_dict(policy["config"], parts)
        if config.devices > jax.local_device_count():
            notify(f"the agent was saved with devices={config.devices}; here it uses one")
            return dataclasses.replace(config, devices=1)
        return config

    def learn(self, progress: RunState, offline: bool = False) -> float:
        config = self._config
        self._absorb_report(progress)
        if offline != self._feeds_offline:
            self.feed, self._feeds_offline = None, offline
        if jax.default_device.value and default_device() != self.device.first:
            state, self.device = self.device.fetch(self.learned), Placement(config.devices)
            self.learned = self.device.replicate(state)
            self.feed = self.feed and self._make_feed(self.feed.waiting)
        if not self.feed:
            self._settle(progress)
            self.feed = self._make_feed()
        # A small buffer may hold only open episodes.
        if not offline and self.agree(not self.buffer.can_sample()):
            return self._round_steps
        length = self.buffer.sequence_len
        self.acting = self._frozen(best=False)
        if self.demonstrations:
            updates = range(progress.updates, progress.updates + self.layout.updates)
            self.demonstrations.refresh(self.acting, updates, self.layout.rows * length)
        if offline and not progress.steps:
            shares = self.explorer.follow_fullest()
        else:
            shares = self.explorer.refit(progress.steps, self._setup.processes.agree)
            progress.tally.add(self.explorer.metrics())
        rate = schedules.learning_rate(config, progress.scheduled_steps(config, offline))
        run = self.feed.prepare(
            rate, functools.partial(self._sample, self.buffer, progress), shares
        )
        self._round = self.thread.submit(with_current_settings(run), self.learned)
        progress.updates += self.layout.updates
        return self._round_steps

    def compile(self, progress: RunState) -> None:
        """Compiles the update and the step of one stream, by running them on nothing."""
        self._absorb_report(progress)
        self.acting = q = self._frozen(best=False)
        obs = self.buffer.obs_spec.placeholders
        q(q.initial(1), StepInputs.first(obs(1), q.actions))
        blank, nest = self._make_buffer(0), self.buffer.obs_spec.unflatten
        Episode(nest(obs(2)), q.actions.blank(1), np.zeros(1), False, None).add_to(blank)

        def nothing(rows: int, steps: int | None) -> SequenceBatch:
            batch = self._sample(blank, progress, rows, steps)
            return batch._replace(mask=np.zeros_like(batch.mask))

        self._feeds_offline, algorithm = False, self.algorithm.using(self.device.backend)
        self.feed = HostFeed(algorithm, self.device, self.layout.draw(algorithm.model))
        shares = None if q.weights.shares is None else np.array(q.weights.shares)
        self.learned, _ = self.feed.prepare(0, nothing, shares)(self.learned)

    def is_outgrown(self, longest: int) -> bool:
        layout = self.layout
        return (
            longest > layout.sequence_len and self._config.stored_carry and not layout.stores_carry
        )

    def finding(self) -> str | None:
        reactive = self.algorithm.model.reactive
        return self.explorer.finding(bool(reactive and reactive.architecture["changes"]))

    def forget_replay(self) -> None:
        self._wait()
        self.feed = None

    def check(self) -> None:
        self._wait()
        if self._report is not None and not self._report["finite"].all():
            self._report = None
            raise DivergedError

    def agree(self, value: int) -> int:
        if self._setup.processes.size > 1:
            self._wait()  # two collectives at once could reach the processes in different orders
        return self._setup.processes.agree(value)

    def snapshot(self) -> RecurrentQ:
        return self._frozen(best=True)

    def state(self) -> Saved:
        self._wait()
        return {
            "state": trees.by_path(self.device.fetch(self.learned), self.algorithm.layouts),
            "actor": self.acting.state()["weights"],
            "layout": dataclasses.asdict(self.layout),
            "inherits": self.algorithm.inherits,
            "report": self._report,
            "behaviour": self.explorer.state(),
            "hindsight": self._hindsight and self._hindsight.highest,
            "waiting": self.feed and self.feed.waiting,
        }

    def replay_state(self) -> Saved:
        return {
            "buffer": self.buffer.state(),
            "dataset": self.demonstrations and self.demonstrations.state(),
        }

    def replay_was_copied(self) -> None:
        refresh_carries(self.buffer, self.acting)

    def validate(self) -> dict[str, float]:
        return self.demonstrations.validate(self.snapshot()) if self.demonstrations else {}

    def restore(self, saved: Saved, with_replay: bool) -> None:
        like = self.device.fetch(self.learned)
        state = trees.restore(saved["state"], like, "learner", self.algorithm.layouts)
        self.learned = self.device.replicate(state)
        if behaviour := saved.get("behaviour"):
            self.explorer.restore(behaviour)
        if self._hindsight and with_replay and saved.get("hindsight"):
            self._hindsight.highest = list(saved["hindsight"])
        if with_replay:
            self._report = saved["report"] if self._setup.processes.size == 1 else None
            if saved["waiting"] is not None:
                self.feed = self._make_feed(saved["waiting"])

    @property
    def _round_steps(self) -> float:
        """The env steps between rounds. A step is learned from for each member, and each goal."""
        uses = self._setup.members * (GOALS if self._hindsight else 1)
        return self.layout.round_steps(self._config) / uses

    def _wait(self) -> None:
        if self._round is not None:
            finished, self._round = self._round, None  # so that a failed round is raised once
            self.learned, self._report = finished.result()

    def _frozen(self, best: bool) -> RecurrentQ:
        self._wait()
        unread = dict.fromkeys(["optimiser"] if best else ["optimiser", "target", "average"])
        state = self.device.fetch(self.learned._replace(**unread))
        return RecurrentQ(self.acting.step, self.algorithm.weights(state, best))

    def _absorb_report(self, progress: RunState) -> None:
        """Takes in the last round's results. That happens only here, wherever a run was saved."""
        self.check()
        if report := self._report:
            progress.tally.add({name: x.mean() for name, x in metrics_of(report).items()})
            if self._config.prioritized:
                processes = self._setup.processes
                own = np.split(report["errors"], processes.size, axis=1)[processes.index]
                self.buffer.update_priorities(report["id"], own.reshape(report["id"].shape))
        self._report = None

    def _settle(self, progress: RunState) -> None:
        if progress.updates or self.demonstrations or progress.longest > self.layout.sequence_len:
            return
        config = self._config
        longest = max(progress.longest, int(self.buffer.store.position.max()) - 1)
        found = self.layout.settled(config, self._setup.episode_limit, progress.shortest, longest)
        if (length := self.agree(found.sequence_len)) < self.layout.sequence_len:
            self.layout = self.layout.with_length(config, length)
            self.buffer.shorten(length)

    def _make_feed(self, waiting: np.ndarray | None = None) -> HostFeed | DeviceFeed:
        algorithm = self.algorithm.using(self.device.backend, self._feeds_offline)
        where = self._config.replay
        draw = self.layout.draw(algorithm.model)
        on_device = where == "device" or (where == "auto" and self._replay_suits_device())
        changed_on_host = self.demonstrations or self._hindsight or self._imitates_itself
        if on_device and not changed_on_host:
            seed = seed_for(self._setup.seed, REPLAY)
            return DeviceFeed(algorithm, self.buffer, self.device, draw, seed, waiting)
        return HostFeed(algorithm, self.device, draw)

    def _make_buffer(self, capacity: int) -> EpisodicBuffer:
        """Without a capacity, it has room for one row of each stream."""
        config, layout = self._config, self.layout
        return self._setup.buffer(
            EpisodicBuffer,
            capacity or (config.burn_in + layout.sequence_len + 1) * self._setup.streams,
            sequence_len=layout.sequence_len,
            burn_in=config.burn_in,
            pack=True,
            carry_size=self.algorithm.model.carry.size * layout.stores_carry,
        )

    def _sample(
        self, buffer: EpisodicBuffer, progress: RunState, rows: int, steps: int | None
    ) -> SequenceBatch:
        if self.demonstrations and self._feeds_offline:
            return self.demonstrations.sample(rows, steps)
        beta = schedules.priority_beta(self._config, progress.steps)
        batch = buffer.windows(rows, steps) if steps else buffer.sample(rows, beta=beta)
        if self._hindsight:
            seed = seed_for(self._setup.seed, HINDSIGHT, progress.updates, steps or 0)
            nested = batch._replace(obs=buffer.obs_spec.unflatten(batch.obs)) if steps else batch
            self._hindsight.relabel(nested, np.random.default_rng(seed), whole=not steps)
        fade = schedules.remaining(self._config, progress.steps)
        if self._imitates_itself:
            imitate_own_actions(batch, fade)
        if self.demonstrations:
            self.demonstrations.mix_into(batch, steps, progress.recent, fade)
        return batch

    def _replay_suits_device(self) -> bool:
        if not self.device.backend.parallel or self.device.backend.mesh or self._config.prioritized:
            return False
        memory = self.device.first.memory_stats() or {}
        free = memory.get("bytes_limit", math.inf) - memory.get("bytes_in_use", 0)
        return self.buffer.nbytes < free / 2
