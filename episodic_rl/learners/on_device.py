"""Training many seeds at once, wholly on the device."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterable, Sequence

import numpy as np

from episodic_rl import jax_envs
from episodic_rl.config import AgentConfig, MemoryConfig
from episodic_rl.envs.names import describe
from episodic_rl.envs.source import EnvKwargs
from episodic_rl.errors import DivergedError, checked_int
from episodic_rl.formats import archive
from episodic_rl.learners.device_training import Training, config_class
from episodic_rl.policies.policy import Policy
from episodic_rl.training.callbacks import Callbacks
from episodic_rl.training.core import check_learned
from episodic_rl.training.driver import Driver
from episodic_rl.training.folder import POLICY, SEEDS, RunFolder
from episodic_rl.training.loggers import Progress
from episodic_rl.training.progress import RunState, step_count


@dataclasses.dataclass(frozen=True)
class DeviceRun:
    """What one seed learned.

    Attributes:
        seed: The seed.
        policy: The final greedy policy. It acts in a Gymnasium env with the same spaces.
        metrics: The columns of `metrics.csv`, as arrays.
    """

    seed: int
    policy: Policy
    metrics: dict[str, np.ndarray]


def train_on_device(
    env: str | jax_envs.JaxEnv,
    total_steps: int,
    *,
    seeds: Iterable[int] = (0,),
    config: MemoryConfig | None = None,
    env_kwargs: EnvKwargs | None = None,
    run_dir: archive.PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    **fields: object,
) -> list[DeviceRun]:
    """Trains `RecurrentDQN`, or `RecurrentSAC` for a Box, for every seed at once, on the device.

    Args:
        env: A `JaxEnv`, or the id of a built-in task.
        total_steps: Env steps for each seed, rounded up to a whole round of updates.
        seeds: One independent agent is trained for each.
        config: The settings, whole. Keyword arguments are laid over them.
        env_kwargs: Keyword arguments for the id.
        run_dir: A folder for one checkpoint of all seeds, and each seed's metrics and policy.
            With one, Ctrl-C and SIGTERM leave a checkpoint.
        resume: Whether to go on from the checkpoint in `run_dir`, if there is one.
        progress: Whether to print the device and show the progress of the seeds' mean.
        **fields: Any fields of that agent's settings, but for priorities and several devices.
    """
    seeds, total_steps = [checked_int("seed", seed, 0) for seed in seeds], step_count(total_steps)
    if env_kwargs and not isinstance(env, str):
        raise ValueError("env_kwargs goes with an id, not with a finished env")
    if resume and run_dir is None:
        raise ValueError("resume=True needs the run_dir to go on from")
    named = (
        describe(env, dict(sorted((env_kwargs or {}).items()))) if isinstance(env, str) else None
    )
    env = jax_envs.make(env, **env_kwargs or {}) if isinstance(env, str) else env
    if not hasattr(env, "max_episode_steps"):
        raise TypeError(f"{env!r} is not a JaxEnv; for a Gymnasium env, use RecurrentDQN")

    checkpoint = (
        archive.as_path(run_dir) / f"seed-{seeds[0]}" / SEEDS if run_dir and seeds else None
    )
    if checkpoint and checkpoint.exists():
        if not resume:
            raise FileExistsError(
                f"{run_dir} already holds another run; pass resume=True to go on with it, choose "
                "another run_dir, or delete it"
            )
        training = Training.load(checkpoint, env, named, seeds, config, fields)
    else:
        config = config_class(env.action_space).build(config, fields)
        training = Training.new(env, named, seeds, config, total_steps)
    job = _Seeds(training, total_steps, run_dir)
    Driver(job, progress, Callbacks(None, None)).run(job.advance)
    columns = {name: np.array(rows) for name, rows in training.record.rows.items()}
    check_learned(columns["updates"].sum())
    return [
        DeviceRun(seed, policy, {name: values[:, at] for name, values in columns.items()})
        for at, (seed, policy) in enumerate(zip(seeds, training.policies()))
    ]


class _Seeds(contextlib.ExitStack):
    """The `Job` of a run on the device. Each seed has a folder; the first has the checkpoint."""

    def __init__(self, training: Training, total: int, run_dir: archive.PathLike | None) -> None:
        super().__init__()
        self._training, self._record, self.run_dir = training, training.record, run_dir
        self.config: AgentConfig = training.config
        self.progress = RunState(self._record.run_id, 0, training.steps, total)
        count = len(self._record.seeds)
        self.title = f"{count} seed{'s' * (count > 1)} on {training.placement}"
        self.stride, self.resume = training.loop.round_steps, "the same call, and resume=True"
        if self._record.env:
            self.resume = f"episodic-rl resume {shlex.quote(str(run_dir))}"
        self._folders: list[RunFolder] = []
        self._bar: Progress | None = None

    def advance(self, received: Sequence[int]) -> None:
        """Runs the rounds up to the next row of metrics, or up to a signal."""
        progress, every = self.progress, self.config.log_every
        self._training.advance(min(progress.goal, (progress.steps // every + 1) * every), received)
        progress.steps = self._training.steps
        if self._record.sums.pop("diverged").any():
            raise DivergedError

    def open(self) -> None:
        record, progress = self._record, self.progress
        about = {"run_id": record.run_id, "agent": self.config.KIND, "env": record.env}
        about |= {"config": self.config.to_dict()}
        for seed in record.seeds if self.run_dir is not None else ():
            path = archive.as_path(self.run_dir or "") / f"seed-{seed}"
            summary = {**about, "total_steps": progress.goal, "seed": seed}
            folder = RunFolder(path, summary, progress.steps)
            self._folders.append(self.enter_context(contextlib.closing(folder)))
        self.checkpoint()

    def attach(self, logger: Progress) -> None:
        self._bar = self.enter_context(contextlib.closing(logger))

    def measure(self, before: int, finished: bool, logs: bool) -> bool:
        if logs:
            self._training.row()
        return False

    def wait(self) -> None:
        """No round is ever in flight."""

    def agree(self, stop: bool, votes: bool) -> bool:
        return stop

    def write(self, logs: bool) -> None:
        if not logs:
            return
        row = {name: rows[-1] for name, rows in self._record.rows.items()}
        for at, folder in enumerate(self._folders):
            folder.log({name: values[at] for name, values in row.items()})
        if self._bar:
            self._bar.log({"steps": self.progress.steps, "return": float(np.mean(row["return"]))})

    def checkpoint(self) -> None:
        if not self._folders:
            return
        for folder, policy in zip(self._folders, self._training.policies()):
            folder.sync()
            policy.save(folder.path / POLICY)
        self._training.save(self._folders[0].path / SEEDS)

    def finding(self) -> None:
        """Each seed's metrics say what it has found."""
