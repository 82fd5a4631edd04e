"""What a run leaves behind: rows of metrics, evaluations, the best policy and checkpoints."""

import contextlib
import math
import time
from collections.abc import Sequence

from episodic_rl import signals
from episodic_rl.errors import notify
from episodic_rl.formats.archive import PathLike
from episodic_rl.runs import schedules
from episodic_rl.runs.evaluation import last_resort
from episodic_rl.runs.folder import BEST, RunFolder
from episodic_rl.runs.loggers import Logger, Progress, TensorBoard
from episodic_rl.runs.run import Run

_ENDLESS_SHARE = 8  # training steps for each step of evaluation, where episodes do not end
_OUTGROWN = 10


class Outputs(contextlib.ExitStack):
    """The outputs of one call of `train`. Enter it, then `open` it.

    Attributes:
        folder: The run's folder, if it has one.
    """

    def __init__(self, run: Run, loggers: Sequence[Logger] = ()) -> None:
        super().__init__()
        self._run, self._loggers, self._clock = run, list(loggers), time.monotonic()
        self.folder: RunFolder | None = None
        self._evaluates = False

    def open(self, total: int, run_dir: PathLike | None, tensorboard: bool = False) -> None:
        """Sets the run's total, and leaves a checkpoint from which it can be started."""
        progress, fixed = self._run.progress, self._run.config.schedule_steps
        if not (fixed or progress.updates):  # nothing has been learned under the old schedules
            progress.span = 0
        elif not fixed and total >= _OUTGROWN * progress.span > progress.total_steps:
            notify(
                f"the schedules spanned the first train({progress.span:,}), so this one goes on at "
                "their final, low learning rate; to train in stages, build the agent with "
                "schedule_steps set to the whole length"
            )
        if run_dir is not None:
            self.folder = RunFolder(run_dir, self._run.summary(total), progress.steps)
            self._loggers.insert(0, self.enter_context(contextlib.closing(self.folder)))
            self._evaluates = bool(self._run.config.eval_every) and bool(self._run.envs.make)
            if not (self.folder.path / BEST).exists():
                progress.best = -math.inf
        progress.total_steps, progress.span = total, progress.span or total
        self.checkpoint()
        if tensorboard and self.folder:
            self.attach(TensorBoard(self.folder.path / "tensorboard", progress.steps))

    def attach(self, logger: TensorBoard | Progress) -> None:
        """Adds a logger, which is closed on the way out."""
        self._loggers.append(self.enter_context(contextlib.closing(logger)))

    def write_due(self, before: int) -> None:
        """Writes whatever has fallen due since the run was at the step `before`."""
        run, config, steps = self._run, self._run.config, self._run.progress.steps
        finished = steps >= run.progress.total_steps

        def passed(every: int) -> bool:
            return steps // every > before // every

        due = self._evaluates and (finished or passed(config.eval_every))
        if due and not run.envs.makes_copies():
            notify(
                "a new env would differ from the one that you passed, so there are no periodic "
                "evaluations, and best.erl follows training; pass a function that makes the env"
            )
            self._evaluates = False
        elif due:
            limit = last_resort(run.envs.episode_limit)
            if not (run.envs.episode_limit or run.progress.episodes):  # it may well be endless
                limit = max(1, config.eval_every // (_ENDLESS_SHARE * config.eval_episodes))
            result = run.evaluate(run.learner.snapshot(), config.eval_episodes, max_steps=limit)
            run.progress.tally.add({"eval_return": result.mean})
            self._keep_if_best(result.mean)
        if finished or passed(config.log_every):
            self._log()
        if passed(config.checkpoint_every):
            self.checkpoint()

    def checkpoint(self) -> None:
        """Saves the run, if it has a folder."""
        self._tick()
        if self.folder:
            self.folder.checkpoint(self._run.state())

    def rescue(self, fault: BaseException) -> bool:
        """Saves what is sound after a fault, which stays the error. Returns whether it did."""
        source = self._run.source
        try:
            self.checkpoint()
        except Exception as error:
            fault.add_note(f"The run could not be saved: {error}")
            return False
        finally:
            if not source.collector:  # a step was broken off, so the envs cannot go on
                source.close()
        return bool(self.folder)

    def _tick(self) -> None:
        now = time.monotonic()
        self._run.progress.seconds += now - self._clock
        self._clock = now

    def _log(self) -> None:
        run, progress = self._run, self._run.progress
        self._tick()
        row = progress.tally.row(
            steps=progress.steps,
            seconds=progress.seconds,
            episodes=progress.episodes,
            updates=progress.updates,
            **schedules.logged(run.config, progress.steps, progress.span, run.source.count),
        )
        if not self._evaluates:
            self._keep_if_best(row["return"])
        for logger in self._loggers:
            with contextlib.nullcontext() if logger is self.folder else signals.abandonable():
                logger.log(row)

    def _keep_if_best(self, score: float) -> None:
        if self.folder and score >= self._run.progress.best:
            self._run.policy().save(self.folder.path / BEST)
            self._run.progress.best = score
