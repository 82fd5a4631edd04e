"""The training loop, the same for every agent."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from episodic_rl.archive import PathLike
from episodic_rl.envs.source import env_flag
from episodic_rl.errors import DivergedError, EnvError, notify
from episodic_rl.runs import schedules, signals
from episodic_rl.runs.evaluation import last_resort
from episodic_rl.runs.folder import BEST, RunFolder
from episodic_rl.runs.loggers import Logger, Progress, TensorBoard

if TYPE_CHECKING:
    from episodic_rl.runs.agent import Agent

CALLBACK_EVERY = 1_000
_FEW_UPDATES, _SLOW_PACE, _TRIAL_STEPS = 200, 250, 5_000


class Loop:
    """One call of `train`. All that outlasts the call is kept in the agent.

    Whatever affects learning is timed by the agent's step count alone, so where a run was stopped
    and resumed makes no difference.
    """

    def __init__(self, agent: "Agent", loggers: Sequence[Logger]) -> None:
        self._agent, self._config, self._progress = agent, agent.config, agent._progress
        self._loggers = list(loggers)
        self._folder: RunFolder | None = None
        self._clock = time.monotonic()

    def run(
        self,
        total: int,
        run_dir: PathLike | None,
        progress: bool,
        tensorboard: bool,
        callback: Callable[[Any], bool | None] | None,
    ) -> None:
        """Opens the outputs, trains, and saves on the way out."""
        agent = self._agent
        with signals.deferred() as received, contextlib.ExitStack() as stack:
            self._open(stack, total, run_dir)
            if tensorboard and self._folder:
                self._attach(stack, TensorBoard(self._folder.path / "tensorboard", agent.steps))
            if progress:
                print(f"Training {type(agent).__name__} on {agent.device}", flush=True)
                self._attach(stack, Progress(agent.steps, total))
            try:
                self._train(total, callback, received)
            except (EnvError, DivergedError) as fault:
                if isinstance(fault, EnvError):
                    agent._abandon_envs()
                self._checkpoint()
                kept = f"; the run is saved in {run_dir}" if self._folder else ""
                raise type(fault)(f"at step {agent.steps:,}: {fault}{kept}") from fault.__cause__
            self._checkpoint()
            if received and self._folder:
                command = f"episodic-rl resume {run_dir}{env_flag(agent._source.describe())}"
                print(f"Stopped at step {agent.steps:,}. Go on with: {command}")
            elif agent.steps >= max(total, 2 * self._config.warmup_steps):
                check_learned(self._progress.updates)

    def claim(self, total: int, run_dir: PathLike) -> None:
        """Leaves a checkpoint from which the run can be started later."""
        with contextlib.ExitStack() as stack:
            self._open(stack, total, run_dir)

    def _open(self, stack: contextlib.ExitStack, total: int, run_dir: PathLike | None) -> None:
        if run_dir is not None:
            self._folder = RunFolder(run_dir, self._agent._summary(total), self._agent.steps)
            self._attach(stack, self._folder)
            if not (self._folder.path / BEST).exists():
                self._progress.best = -math.inf
        self._progress.total_steps = total
        self._progress.span = self._progress.span or total
        self._checkpoint()

    def _attach(self, stack: contextlib.ExitStack, logger: Any) -> None:
        self._loggers.append(stack.enter_context(contextlib.closing(logger)))

    def _train(self, total: int, callback: Any, received: list[int]) -> None:
        agent, config, progress = self._agent, self._config, self._progress
        called = agent.steps
        while agent.steps < total:
            before = agent.steps
            agent._collect()
            agent._catch_up()

            finished = agent.steps >= total
            evaluating = config.eval_every and (finished or self._passed(before, config.eval_every))
            if evaluating and self._folder and agent._source.make:
                limit = last_resort(agent._source.episode_limit)
                result = agent.evaluate(config.eval_episodes, max_steps=limit)
                progress.tally.add({"eval_return": result.mean})
                self._keep_if_best(result.mean)
            if finished or self._passed(before, config.log_every):
                self._log()
            if self._passed(before, config.checkpoint_every):
                self._checkpoint()

            stop = False
            if due := finished or agent.steps + agent.num_envs > called + CALLBACK_EVERY:
                called = agent.steps
                if callback or finished:
                    agent._check()
                stop = bool(callback and callback(agent))
            # Processes that learn together must stop together, so they only vote when it is due.
            if (due or agent._processes == 1) and agent._agree(stop or bool(received)):
                return

    def _passed(self, before: int, every: int) -> bool:
        return self._agent.steps // every > before // every

    def _tick(self) -> None:
        now = time.monotonic()
        self._progress.seconds += now - self._clock
        self._clock = now

    def _log(self) -> None:
        agent, progress = self._agent, self._progress
        self._tick()
        epsilon = schedules.epsilon(self._config, agent.steps, progress.span, agent.num_envs)
        row = progress.tally.row(
            steps=agent.steps,
            seconds=progress.seconds,
            episodes=progress.episodes,
            updates=progress.updates,
            epsilon=float(epsilon.mean()),
            learning_rate=float(schedules.learning_rate(self._config, agent.steps, progress.span)),
        )
        if not (self._config.eval_every and agent._source.make):
            self._keep_if_best(row["return"])
        for logger in self._loggers:
            logger.log(row)

    def _keep_if_best(self, score: float) -> None:
        if self._folder and score >= self._progress.best:
            self._agent.policy().save(self._folder.path / BEST)
            self._progress.best = score

    def _checkpoint(self) -> None:
        self._tick()
        if self._folder:
            self._folder.checkpoint(self._agent._state(include_buffer=True))


def check_pace(total_steps: int, steps_per_update: float, remedy: str) -> None:
    """Says so if the settings, and not a short trial, leave a run too few updates to learn."""
    updates = total_steps / steps_per_update
    if updates < _FEW_UPDATES and steps_per_update > _SLOW_PACE and total_steps >= _TRIAL_STEPS:
        notify(
            f"with one update in {steps_per_update:,.0f} steps, this run makes only about "
            f"{updates:.0f}, too few to learn most tasks; train for longer, {remedy}"
        )


def check_learned(updates: int) -> None:
    """Says so if a run has ended without learning anything."""
    if not updates:
        notify(
            "no update was made, since replay had nothing to draw yet; train for longer, or lower "
            "num_envs, sequence_len or warmup_steps"
        )
