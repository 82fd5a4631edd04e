"""What a run leaves behind: rows of metrics, evaluations, the best policy and checkpoints."""

import contextlib
import math
import shlex
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from episodic_rl import signals
from episodic_rl.config import schedules
from episodic_rl.envs.names import env_flag
from episodic_rl.envs.source import EnvLike
from episodic_rl.formats.archive import PathLike
from episodic_rl.training.best import BestPolicy
from episodic_rl.training.callbacks import CallbackLike
from episodic_rl.training.folder import RunFolder
from episodic_rl.training.loggers import Logger, Progress, TensorBoard
from episodic_rl.training.periodic import PeriodicEvaluation
from episodic_rl.training.progress import UPDATES_PER_ROUND
from episodic_rl.training.run import Run

_EVALUATED = "return", "length", "success_rate", "info/", "eval_"


class Options(NamedTuple):
    """The arguments that `train`, `fit` and `live` share."""

    run_dir: PathLike | None = None
    progress: bool = False
    callback: CallbackLike = None
    loggers: Sequence[Logger] = ()
    tensorboard: bool = False
    eval_env: EnvLike | None = None


class Outputs(contextlib.ExitStack):
    """The `Job` of one call of an agent's `train`, `fit` or `live`.

    Attributes:
        folder: The run's folder, once that is open.
    """

    def __init__(self, run: Run, options: Options, name: str = "", live: bool = False) -> None:
        super().__init__()
        if run.is_live:
            raise RuntimeError("the agent is live; leave that `with` block, or close it, first")
        if options.tensorboard and options.run_dir is None:
            raise ValueError("tensorboard=True needs a run_dir to write into")
        if run.recipe.demonstrations and not getattr(run.learner, "demonstrations", None):
            raise ValueError(
                "this agent learned from a dataset, which a file without its buffer does not hold; "
                "pass it again, as in load(path, demonstrations=...), or use init_from="
            )
        if run.processes.index:  # the first process writes and prints for all
            options = options._replace(run_dir=None, progress=False)
        self._run, self.options, self.live = run, options, live
        self.config, self.progress, self.run_dir = run.config, run.progress, options.run_dir
        self.title = f"{name} on {run.learner.device}"
        self.folder: RunFolder | None = None
        self._best: BestPolicy | None = None
        self._loggers = list(options.loggers)
        self._users_own: set[str] = set()
        self.stride, self.resume, self._judged = 1, "", False

    def open(self) -> None:
        run, progress, run_dir = self._run, self.progress, self.run_dir
        self.stride = UPDATES_PER_ROUND if progress.offline else 1 if self.live else run.num_envs
        self._clock = time.monotonic()
        self.push(self._close_broken_envs)
        self._evaluation = evaluation = PeriodicEvaluation(
            run, self.options.eval_env, run_dir is not None, self.live
        )
        if run_dir is not None:
            self.folder = RunFolder(run_dir, run.summary(), progress.steps, progress.updates)
            flag = env_flag(run.recipe.env) if run.has_env else ""
            self.resume = f"episodic-rl resume {shlex.quote(str(self.folder.path))}{flag}"
            self._loggers.insert(0, self.enter_context(contextlib.closing(self.folder)))
            self._best = BestPolicy(run, self.folder.path, evaluation)
        run.latest.unevaluated = not (evaluation.possible or run.processes.index)  # the first may
        self.callback(setattr, run.latest, "unevaluated", False)
        self.checkpoint()
        if self.options.tensorboard and self.folder:
            events = self.folder.path / "tensorboard" / ("fit" if progress.offline else "")
            self.attach(TensorBoard(events, progress.position, progress.unit))

    def attach(self, logger: TensorBoard | Progress) -> None:
        self._loggers.append(self.enter_context(contextlib.closing(logger)))

    def measure(self, before: int, finished: bool, logs: bool) -> bool:
        run, progress, evaluation = self._run, self.progress, self._evaluation
        due = evaluation.is_due(before, finished)
        if due and progress.offline:
            progress.tally.replace(run.learner.validate())
        if due and evaluation.possible:
            self._keep_if_best(*evaluation.scores())
        self._judged = due or finished
        if logs:
            run.latest |= progress.tally.means() | self._counters()
        return due and (evaluation.possible or progress.offline)

    def wait(self) -> None:
        self._run.learner.check()

    def agree(self, stop: bool, votes: bool) -> bool:
        return (votes or self._run.processes.size == 1) and bool(self._run.learner.agree(stop))

    def write(self, logs: bool) -> None:
        if (run := self._run).logged:
            self._users_own |= set(run.logged)
            self._keep_if_best(run.logged)
            run.logged = {}
        if logs:
            self._log()
        if self._judged and self._best:
            self._best.mention_if_missing()

    def checkpoint(self) -> None:
        self._tick()
        if self.folder:
            self.folder.checkpoint(self._run.state())

    def finding(self) -> str | None:
        return self._run.finding()

    def _close_broken_envs(self, fault: object, *_: object) -> None:
        if fault and self._run.has_env and not self._run.envs.actor:  # a step was broken off
            self._run.close()

    def _tick(self) -> None:
        now = time.monotonic()
        self._run.progress.seconds += now - self._clock
        self._clock = now

    def _counters(self) -> dict[str, float]:
        run, progress = self._run, self._run.progress
        self._tick()
        counts = {
            name: getattr(progress, name) for name in ("steps", "seconds", "episodes", "updates")
        }
        envs = None if progress.offline else 1 if self.live else run.num_envs
        steps = progress.scheduled_steps(run.config, progress.offline)
        row = schedules.logged(run.config, progress.steps, envs, run.learner.explorer.cautious)
        return counts | row | schedules.logged(run.config, steps, None)

    def _log(self) -> None:
        row = self._run.progress.tally.row(**self._counters())
        self._run.latest |= {name: x for name, x in row.items() if not math.isnan(x)}
        evaluated = _EVALUATED if self._evaluation.possible else ()
        unjudged = [x for x in row if not (x.startswith(evaluated) or x in self._users_own)]
        self._keep_if_best({name: row[name] for name in unjudged})
        for logger in self._loggers:
            with contextlib.nullcontext() if logger is self.folder else signals.abandonable():
                logger.log(row)

    def _keep_if_best(self, scores: Mapping[str, float], whole: bool = True) -> None:
        if self._best:
            self._best.offer(scores, whole)
