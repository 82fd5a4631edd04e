"""Training many seeds at once, wholly on the device."""

import contextlib
import dataclasses
import functools
import math
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from episodic_rl import archive, jax_envs
from episodic_rl.buffers.base import whole
from episodic_rl.config import RecurrentConfig
from episodic_rl.errors import DivergedError
from episodic_rl.jax_envs.vector import VectorJaxEnv
from episodic_rl.recurrent import learner, sizing, trees
from episodic_rl.recurrent.compiling import jit
from episodic_rl.recurrent.device_loop import DeviceLoop, LoopState
from episodic_rl.recurrent.device_replay import DeviceReplay
from episodic_rl.recurrent.model import Model
from episodic_rl.recurrent.placement import Placement
from episodic_rl.recurrent.q_function import RecurrentQ
from episodic_rl.runs import schedules, signals
from episodic_rl.runs.folder import POLICY, SEEDS, RunFolder
from episodic_rl.runs.loggers import Progress
from episodic_rl.runs.loop import check_learned, check_pace
from episodic_rl.runs.metrics import COLUMNS
from episodic_rl.runs.policy import Policy
from episodic_rl.runs.state import step_count

_PROBE_STEPS = 256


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
    config: RecurrentConfig | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    run_dir: archive.PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    **fields: Any,
) -> list[DeviceRun]:
    """Trains `RecurrentDQN`'s network with its loss, for every seed at once, on the device.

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
        **fields: Any fields of `RecurrentConfig`, but for priorities and several devices.
    """
    seeds, total_steps = [whole("seed", seed, 0) for seed in seeds], step_count(total_steps)
    if env_kwargs and not isinstance(env, str):
        raise ValueError("env_kwargs goes with an id, not with a finished env")
    if resume and run_dir is None:
        raise ValueError("resume=True needs the run_dir to go on from")
    named = {"id": env, "kwargs": repr(dict(env_kwargs or {}))} if isinstance(env, str) else None
    env = jax_envs.make(env, **env_kwargs or {}) if isinstance(env, str) else env
    if not hasattr(env, "max_episode_steps"):
        raise TypeError(f"{env!r} is not a JaxEnv; for a Gymnasium env, use RecurrentDQN")

    checkpoint = None if run_dir is None else Path(run_dir, SEEDS)
    if checkpoint and checkpoint.exists():
        if not resume:
            raise FileExistsError(
                f"{run_dir} already holds another run; pass resume=True to go on with it, choose "
                "another run_dir, or delete it"
            )
        training = Training.load(checkpoint, env, named, seeds, config, fields)
    else:
        config = RecurrentConfig.build(config, fields)
        training = Training.new(env, named, seeds, config, total_steps)
    return training.run(total_steps, run_dir, progress)


@dataclasses.dataclass
class Record:
    """What a checkpoint holds besides the settings and the arrays.

    Attributes:
        sizes: The sizes that were chosen at the start.
        rows: The rows of metrics so far. Each has a value for each seed.
        sums: What has happened since the last row.
    """

    run_id: str
    env: dict[str, str] | None
    seeds: list[int]
    sizes: dict[str, int]
    rounds: int = 0
    seconds: float = 0.0
    rows: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)
    sums: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


class Training:
    """The state of every seed, and the rounds, metrics and checkpoints that the host drives."""

    def __init__(self, env: jax_envs.JaxEnv, config: RecurrentConfig, record: Record) -> None:
        self.config, self.record, self.placement = config, record, Placement(1)
        sizes, count = record.sizes, config.num_envs
        model = Model(config, env.observation_space, env.action_space, sizes["horizon"])
        model, length = model.using(self.placement.backend), sizes["sequence_len"]
        if (share := config.buffer_size // count) <= config.burn_in + length:
            raise ValueError(
                f"buffer_size gives each env {share} observations, less than a row; raise it"
            )
        rows = sizes.setdefault("rows", sizing.UPDATES_PER_ROUND * model.rows(length))
        carry_size = model.carry.size * sizes["stores_carry"]
        replay = DeviceReplay(count, share, length, config.burn_in, carry_size, rows)
        envs = VectorJaxEnv(env, count, config.use_action_mask)
        self.loop = DeviceLoop(envs, model, replay, sizes["vector_steps"], sizes["span"])

        states = [learner.initial_state(model, model.initialise(seed)) for seed in record.seeds]
        keys = np.array([np.random.SeedSequence(seed).generate_state(2) for seed in record.seeds])
        first = self.placement.replicate((jax.tree.map(lambda *x: np.stack(x), *states), keys))
        placed = functools.partial(jit, device=self.placement.first)
        self.state: LoopState = placed(jax.vmap(self.loop.start))(*first)
        self._round = placed(jax.vmap(self.loop.round, (0, None)), donate_argnums=0)

    @classmethod
    def new(
        cls,
        env: jax_envs.JaxEnv,
        named: dict[str, str] | None,
        seeds: list[int],
        config: RecurrentConfig,
        total_steps: int,
    ) -> "Training":
        """Starts a run. As on the host, its rows are sized by the episodes of random actions."""
        if config.prioritized or config.devices > 1 or not seeds or len(set(seeds)) < len(seeds):
            raise ValueError(
                "train_on_device needs one or more different seeds, prioritized=False and devices=1"
            )
        limit, count = env.max_episode_steps, config.num_envs
        length = first = sizing.first_sequence_len(config, limit, count)
        if config.sequence_len is None:
            envs = VectorJaxEnv(env, count, config.use_action_mask)
            probe = functools.partial(envs.random_lengths, steps=min(first, _PROBE_STEPS))
            shortest, longest = jit(probe, Placement(1).first)(jax.random.key(0))
            length = sizing.settled_sequence_len(first, None, float(shortest), int(longest))
        sizes = {
            "horizon": sizing.horizon(config, length if length < first else limit),
            "sequence_len": length,
            "stores_carry": int(sizing.stores_carry(config, limit, length)),
            "vector_steps": max(1, round(sizing.round_steps(config, length) / count)),
            "span": config.schedule_steps or total_steps,
        }
        training = cls(env, config, Record(secrets.token_hex(8), named, seeds, sizes))
        pace = training.loop.round_steps / sizing.UPDATES_PER_ROUND
        check_pace(total_steps, pace, sizing.MORE_UPDATES)
        return training

    @classmethod
    def load(
        cls,
        path: Path,
        env: jax_envs.JaxEnv,
        named: dict[str, str] | None,
        seeds: list[int],
        config: RecurrentConfig | None,
        fields: Mapping[str, Any],
    ) -> "Training":
        """Returns a saved run, once it is clear that these arguments describe it."""
        with archive.reading(path, "record", "config", "state") as saved:
            record, known = Record(**saved["record"]), saved["config"]
            core = fields.get("core", config.core if config else known["core"])
            stored = RecurrentConfig(**known | {"core": core})
        config = RecurrentConfig.build(config or stored, fields)
        was = stored.to_dict() | {"core": known["core"], "env": record.env, "seeds": record.seeds}
        now = config.to_dict() | {"env": named, "seeds": seeds}
        if changed := [f"{name}={was[name]!r}" for name in was if was[name] != now[name]]:
            raise ValueError(
                f"the run in {path.parent} has {', '.join(changed)}; pass the same to resume it, "
                "or choose another run_dir"
            )
        training = cls(env, config, record)
        training.state = trees.restore(saved["state"], training.state, "state")
        return training

    @property
    def steps(self) -> int:
        """The env steps that each seed has made."""
        return self.record.rounds * self.loop.round_steps

    def run(self, total: int, run_dir: archive.PathLike | None, progress: bool) -> list[DeviceRun]:
        """Trains up to `total` steps, and saves on the way out."""
        with signals.deferred() as received, contextlib.ExitStack() as stack:
            folders = [] if run_dir is None else self._open(stack, Path(run_dir), total)
            bar = None
            if progress:
                print(f"Training {len(self.record.seeds)} seeds on {self.placement}", flush=True)
                bar = stack.enter_context(contextlib.closing(Progress(self.steps, total)))
            self._checkpoint(folders)
            while self.steps < total and not received:
                before, config = self.steps, self.config
                next_row = (before // config.log_every + 1) * config.log_every
                self.advance(min(total, next_row), received)
                if self.record.sums.pop("diverged").any():
                    self._checkpoint(folders)
                    raise DivergedError
                if self.steps >= min(total, next_row):
                    self._log(folders, bar)
                if self.steps // config.checkpoint_every > before // config.checkpoint_every:
                    self._checkpoint(folders)
            self._checkpoint(folders)
        columns = {name: np.array(self.record.rows[name]) for name in COLUMNS}
        check_learned(columns["updates"].sum())
        return [
            DeviceRun(seed, policy, {name: values[:, at] for name, values in columns.items()})
            for at, (seed, policy) in enumerate(zip(self.record.seeds, self._policies()))
        ]

    def advance(self, until: int, received: Sequence[int] = ()) -> None:
        """Runs a round or more. The host only waits for the device after the last."""
        record, began = self.record, time.monotonic()
        reports: list[dict[str, jax.Array]] = []
        while not reports or (self.steps < until and not received):
            self.state, report = self._round(self.state, np.int32(record.rounds))
            reports.append(report)
            record.rounds += 1
        for report in self.placement.fetch(reports):
            record.sums |= {name: record.sums.get(name, 0) + x for name, x in report.items()}
        record.seconds += time.monotonic() - began

    def _open(self, stack: contextlib.ExitStack, path: Path, total: int) -> list[RunFolder]:
        record, folders = self.record, []
        about: dict[str, Any] = {"run_id": record.run_id, "agent": "recurrent", "env": record.env}
        about |= {"total_steps": total, "config": self.config.to_dict()}
        for seed in record.seeds:
            folder = RunFolder(path / f"seed-{seed}", about | {"seed": seed}, self.steps)
            folders.append(stack.enter_context(contextlib.closing(folder)))
        archive.remove_partial(path / SEEDS)
        return folders

    def _log(self, folders: list[RunFolder], bar: Progress | None) -> None:
        record, config, span = self.record, self.config, self.loop.span
        sums, record.sums = record.sums, {}
        with np.errstate(invalid="ignore"):
            row = {name: sums[name] / sums["episodes"] for name in ("return", "length")}
            row |= {name: sums[name] / sums["updates"] for name in learner.METRICS}
        row |= {
            name: sums[name] + record.rows.get(name, [0])[-1] for name in ("episodes", "updates")
        }
        row |= {
            "steps": self.steps,
            "seconds": record.seconds,
            "epsilon": schedules.epsilon(config, self.steps, span, config.num_envs).mean(),
            "learning_rate": schedules.learning_rate(config, self.steps, span),
        }
        for name in COLUMNS:
            values = np.broadcast_to(row.get(name, math.nan), len(record.seeds))
            record.rows.setdefault(name, []).append(values.tolist())
        for at, folder in enumerate(folders):
            folder.log({name: record.rows[name][-1][at] for name in COLUMNS})
        if bar:
            bar.log({"steps": self.steps, "return": float(row["return"].mean())})

    def _policies(self) -> list[Policy]:
        env, model = self.loop.envs.env, self.loop.model
        stacked = self.placement.fetch(self.state.learner.best(self.config))
        weights = (
            jax.tree.map(lambda x, at=at: x[at, ...], stacked) for at in range(len(stacked[0]))
        )
        return [
            Policy(RecurrentQ(model, w), env.observation_space, env.action_space) for w in weights
        ]

    def _checkpoint(self, folders: list[RunFolder]) -> None:
        if not folders:
            return
        for folder, policy in zip(folders, self._policies()):
            folder.sync()
            policy.save(folder.path / POLICY)
        saved = {"record": vars(self.record), "config": self.config.to_dict()}
        archive.write(folders[0].path.parent / SEEDS, saved | {"state": trees.by_path(self.state)})
