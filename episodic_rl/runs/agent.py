"""What `RecurrentDQN` and `DQN` have in common: everything but the network and its update."""

import abc
import contextlib
import dataclasses
import secrets
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from episodic_rl import archive
from episodic_rl.buffers.base import whole
from episodic_rl.config import AgentConfig
from episodic_rl.envs.seal import Seal
from episodic_rl.envs.source import EnvLike, EnvSource
from episodic_rl.errors import ArchiveError, EnvError, notify
from episodic_rl.runs import schedules
from episodic_rl.runs.acting import QFunction
from episodic_rl.runs.collector import Collector
from episodic_rl.runs.evaluation import Evaluation, play
from episodic_rl.runs.folder import saved_file
from episodic_rl.runs.loggers import Logger
from episodic_rl.runs.loop import Loop, check_pace
from episodic_rl.runs.metrics import Tally
from episodic_rl.runs.policy import Policy
from episodic_rl.runs.state import (
    ENVS,
    EVALUATION,
    EXPLORATION,
    REPLAY,
    RunState,
    seed_for,
    step_count,
)
from episodic_rl.runs.stepper import Stepper
from episodic_rl.spaces import Actions, rebuild


class Agent(abc.ABC):
    """An env, a replay buffer and a learner, joined by the shared training loop.

    Attributes:
        config: The settings.
        buffer: The replay buffer. It holds actions as numbers from 0.
        num_envs: How many envs are stepped together.
        observation_space: What the agent sees of one env.
        action_space: The actions of one env.
        device: Where the network learns.
    """

    config: AgentConfig
    buffer: Any
    device: Any
    _KIND: ClassVar[str]
    _MORE_UPDATES: ClassVar[str]
    _actor: QFunction  # what the training envs act with
    _process, _processes = 0, 1

    def _setup(self, source: EnvSource, config: AgentConfig, seed: int | None) -> None:
        self._source, self.config = source, config
        self.observation_space, self.action_space = source.observation_space, source.action_space
        seed = self._agree(secrets.randbits(31) if seed is None else whole("seed", seed, 0))
        self._progress = RunState(secrets.token_hex(8), seed, config.schedule_steps or 0)
        self._rng = np.random.default_rng(self._seed_for(EXPLORATION, self._process))
        self._collector: Collector | None = None
        stepper, first = self._open_envs()
        self.num_envs = stepper.count
        count = Actions(self.action_space).count
        mask = spaces.Box(0, 1, (count,), np.bool_)  # type: ignore[arg-type]
        try:
            self._build(
                capacity=config.buffer_size,
                observation_space=self.observation_space,
                action_space=spaces.Discrete(count, dtype=np.int32),
                num_envs=self.num_envs,
                prioritized=config.prioritized,
                alpha=config.priority_alpha,
                extras={"action_mask": mask} if stepper.masked else None,
                seed=self._seed_for(REPLAY, self._process),
            )
        except (MemoryError, ValueError) as error:
            self._close_envs()
            if "capacity=" not in str(error):
                raise
            raise type(error)(str(error).replace("capacity", "buffer_size")) from None
        self._collector = Collector(stepper, first, self.buffer, self._actor.initial(self.num_envs))
        self._seal = Seal(source.given)

    @property
    def steps(self) -> int:
        """The real env transitions that the agent has made in its life."""
        return self._progress.steps

    @property
    def seed(self) -> int:
        """The seed that was given, or the one that was drawn."""
        return self._progress.seed

    def train(
        self,
        total_steps: int,
        *,
        run_dir: archive.PathLike | None = None,
        progress: bool = True,
        callback: Callable[[Self], bool | None] | None = None,
        loggers: Sequence[Logger] = (),
        tensorboard: bool = False,
    ) -> Self:
        """Trains until `self.steps` reaches `total_steps`, give or take one vector step.

        Args:
            total_steps: The total over the agent's life, not the number of further steps.
            run_dir: A folder for settings, metrics, checkpoints and the best policy. With one,
                Ctrl-C, SIGTERM and a faulty env all leave a checkpoint to resume from.
            progress: Whether to print the device and show progress.
            callback: Called with the agent at least every 1,000 steps. True stops training.
            loggers: Each is given every row of metrics.
            tensorboard: Whether to write TensorBoard events into `run_dir` too.

        Returns:
            The agent.
        """
        total_steps = step_count(total_steps)
        if tensorboard and run_dir is None:
            raise ValueError("tensorboard=True needs a run_dir to write into")
        if self.steps >= total_steps:
            notify(
                f"the agent has already made {self.steps:,} steps, so train({total_steps:,}) does "
                "nothing; total_steps counts over its whole life, so pass a larger one"
            )
            return self
        if self._process:  # the first process writes and prints for all
            run_dir, progress = None, False
        if self._collector and self._seal.is_broken():
            self._abandon_envs()
            if any(self.buffer._store.open):
                notify("the env has been used elsewhere, so its episode is closed as truncated")
        try:
            Loop(self, loggers).run(total_steps, run_dir, progress, tensorboard, callback)
        finally:
            self._seal = Seal(self._source.given)
        return self

    def evaluate(
        self,
        episodes: int = 100,
        *,
        seed: int | None = None,
        max_steps: int | None = None,
        env: EnvLike | None = None,
    ) -> Evaluation:
        """Plays greedy episodes in fresh envs. This does not affect training.

        Args:
            episodes: How many.
            seed: Episode `i` starts from `seed + i`. By default it follows from the agent's seed.
            max_steps: Where to cut an episode. By default, 10,000 or the env's higher limit.
            env: What to play in, if not more of the training env.
        """
        return self._play(self._snapshot(), episodes, seed, max_steps, env)

    def policy(self) -> Policy:
        """Returns a greedy snapshot, which later training does not change."""
        return Policy(self._snapshot(), self.observation_space, self.action_space)

    def save(self, path: archive.PathLike, *, include_buffer: bool = True) -> None:
        """Writes everything that is needed to go on training to one file, atomically.

        Args:
            path: The file.
            include_buffer: Without replay the file is small, and training goes on from an empty
                buffer and new episodes.
        """
        if not self._process:
            archive.write(path, self._state(include_buffer))

    def close(self) -> None:
        """Closes the envs that the agent made. Training again makes new ones."""
        self._abandon_envs()

    def _seed_for(self, *use: int) -> int:
        return seed_for(self.seed, *use)

    def _open_envs(self) -> tuple[Stepper, Any]:
        envs = self._source.open(self.config.num_envs, self.config.async_envs)
        stepper = Stepper(envs, self._source, self.config.use_action_mask)
        self._close_envs = weakref.finalize(self, stepper.close)
        try:
            return stepper, stepper.reset(self._seed_for(ENVS, self._process, self.steps))
        except EnvError:
            self._close_envs()
            raise

    def _abandon_envs(self) -> None:
        self._close_envs()
        self._collector = None

    def _collect(self) -> None:
        if self._collector is None:  # starting its episodes closes the old ones as truncated
            carry = self._actor.initial(self.num_envs)
            self._collector = Collector(*self._open_envs(), self.buffer, carry)
        progress, config = self._progress, self.config
        epsilon = schedules.epsilon(config, self.steps, progress.span, self.num_envs)
        steps, episodes = self._collector.step(
            self._actor, epsilon, self._rng, config.truncation_is_terminal
        )
        progress.steps += steps
        for total, length in episodes:
            progress.episodes += 1
            progress.shortest = min(progress.shortest, length)
            progress.longest = max(progress.longest, length)
            progress.tally.add({"return": total, "length": length})

    def _catch_up(self) -> None:
        """Runs the rounds of updates that are due."""
        progress = self._progress
        if progress.next_round is None:
            if self.steps < self.config.warmup_steps or self._agree(not self.buffer.can_sample()):
                return
            progress.next_round = self.steps
        while progress.next_round <= self.steps:
            before, interval = progress.updates, self._learn()
            progress.next_round += interval
            if not before and progress.updates:
                check_pace(progress.total_steps, interval / progress.updates, self._MORE_UPDATES)

    def _play(self, q: QFunction, episodes: int, seed: Any, max_steps: Any, env: Any) -> Evaluation:
        if env is not None and env is self._source.given:  # playing in it ends its open episodes
            self._abandon_envs()
        source = self._source if env is None else EnvSource(env)
        source.check_spaces(self.observation_space, self.action_space)
        seed = self._seed_for(EVALUATION) if seed is None else seed
        # As many as in training, so that the compiled step is reused.
        envs = source.open_new(self.num_envs) if env is None else source.open(self.num_envs)
        with contextlib.closing(Stepper(envs, source, self.config.use_action_mask)) as stepper:
            return play(q, stepper, episodes, seed, max_steps, source.episode_limit)

    def _summary(self, total_steps: int) -> dict[str, Any]:
        config = self.config.to_dict() | {"schedule_steps": self._progress.span or total_steps}
        return {
            "run_id": self._progress.run_id,
            "agent": self._KIND,
            "env": self._source.describe(),
            "seed": self.seed,
            "total_steps": total_steps,
            "device": str(self.device),
            "config": config | {"num_envs": self.num_envs},
        }

    def _state(self, include_buffer: bool) -> dict[str, Any]:
        state: dict[str, Any] = {
            "policy": self.policy()._state(),
            "progress": vars(self._progress) | {"tally": self._progress.tally.sums},
            "agent": {
                "env": self._source.describe(),
                "episode_limit": self._source.episode_limit,
                "num_envs": self.num_envs,
                "rng": self._rng.bit_generator.state,
                "learner": self._learner_state(),
            },
        }
        if include_buffer:
            state["buffer"] = self.buffer._state()
            if self._collector and self._source.given is None:
                with contextlib.suppress(EnvError):  # a dead worker must not prevent a save
                    state["episodes"] = self._collector.state()
        return state

    @classmethod
    def _load(
        cls, path: archive.PathLike, env: Any, env_kwargs: Any, code: Any, replay: bool = True
    ) -> Self:
        sections = ("policy", "progress", "agent", *(("buffer", "episodes") if replay else ()))
        with archive.reading(saved_file(path), *sections) as saved:
            if "agent" not in saved:
                raise ArchiveError(
                    "holds no agent, but only a policy or a buffer; use load_policy, the buffer's "
                    "load, or `episodic-rl eval` on its run folder (with --best for best.erl)"
                )
            if (kind := saved["policy"]["kind"]) != cls._KIND:
                raise ArchiveError(f"holds a {kind} agent, which {cls.__name__} cannot load")
            source = EnvSource.from_description(saved["agent"]["env"], env, env_kwargs)
            source.check_spaces(*map(rebuild, saved["policy"]["spaces"]))
            source.episode_limit = saved["agent"]["episode_limit"]  # replay was sized by it
            agent = cls.__new__(cls)
            config = agent._saved_config(saved["policy"], code)
            config = dataclasses.replace(config, num_envs=saved["agent"]["num_envs"])
            agent._setup(source, config, saved["progress"]["seed"])
            agent._restore(saved)
        return agent

    def _restore(self, saved: dict[str, Any]) -> None:
        assert self._collector
        self._progress = RunState(
            **saved["progress"] | {"tally": Tally(saved["progress"]["tally"])}
        )
        own = "buffer" in saved and not self._process  # other processes gather their own replay
        if own and saved["agent"]["num_envs"] != self.num_envs:
            notify(f"replay starts empty: it was saved for {saved['agent']['num_envs']} envs")
            own = False
        if not self._process:
            self._rng.bit_generator.state = saved["agent"]["rng"]
        self._restore_learner(saved["agent"]["learner"], saved["buffer"] if own else None)
        if (not own or self._processes > 1) and self._progress.next_round is not None:
            self._progress.next_round = self.steps + self.config.warmup_steps  # replay is empty
        episodes = saved.get("episodes") if own and self._source.given is None else None
        if not (episodes and self._collector.restore(episodes)):
            self._abandon_envs()
            if own and any(self.buffer._store.open):
                notify("the open episodes could not be replayed, so they are closed as truncated")

    def _agree(self, value: int) -> int:
        """Returns the largest value among the processes that learn together."""
        return value

    def _wait(self) -> None:  # noqa: B027
        """Returns once no update is in flight."""

    def _check(self) -> None:  # noqa: B027
        """Waits, and raises `DivergedError` if an update that was in flight diverged."""

    @abc.abstractmethod
    def _build(self, **buffer_arguments: Any) -> None:
        """Makes `buffer`, `device`, `_actor` and the learner."""

    @abc.abstractmethod
    def _learn(self) -> float:
        """Runs one round of updates, and returns the env steps until the next is due."""

    @abc.abstractmethod
    def _snapshot(self) -> QFunction:
        """Returns a frozen copy of the network to evaluate."""

    @abc.abstractmethod
    def _learner_state(self) -> dict[str, Any]:
        """Returns what `_restore_learner` needs."""

    @abc.abstractmethod
    def _restore_learner(
        self, learner: Mapping[str, Any], buffer: Mapping[str, Any] | None
    ) -> None:
        """Takes over a saved learner and, if there is one, a saved buffer."""

    @abc.abstractmethod
    def _saved_config(self, policy: Mapping[str, Any], code: Any) -> AgentConfig:
        """Returns a file's settings, with the user's core or network if it had one."""
