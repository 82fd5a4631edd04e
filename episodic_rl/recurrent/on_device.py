"""Training many seeds at once, wholly on the device. This interface is experimental."""

import contextlib
import dataclasses
import secrets
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from episodic_rl import archive, jax_envs
from episodic_rl.buffers.base import whole
from episodic_rl.config import RecurrentConfig
from episodic_rl.errors import DivergedError
from episodic_rl.recurrent import learner, sizing
from episodic_rl.recurrent.compiling import jit
from episodic_rl.recurrent.device_loop import DeviceLoop
from episodic_rl.recurrent.device_replay import DeviceReplay
from episodic_rl.recurrent.model import Model
from episodic_rl.recurrent.q_function import RecurrentQ
from episodic_rl.runs import schedules
from episodic_rl.runs.folder import POLICY, RunFolder
from episodic_rl.runs.loop import check_learned
from episodic_rl.runs.metrics import COLUMNS
from episodic_rl.runs.policy import Policy
from episodic_rl.runs.state import step_count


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
    **fields: Any,
) -> list[DeviceRun]:
    """Trains `RecurrentDQN`'s network with its loss, for every seed at once, in one jitted call.

    Args:
        env: A `JaxEnv`, or the id of a built-in task.
        total_steps: Env steps for each seed, rounded up to a whole round of updates.
        seeds: One independent agent is trained for each.
        config: The settings, whole. Keyword arguments are laid over them.
        env_kwargs: Keyword arguments for the id.
        run_dir: Where to write `seed-N/metrics.csv` and `seed-N/policy.erl` at the end.
        **fields: Any fields of `RecurrentConfig`, but for priorities and several devices.
    """
    config, seeds = RecurrentConfig.build(config, fields), [whole("seed", s, 0) for s in seeds]
    if config.prioritized or config.devices > 1 or not seeds:
        raise ValueError("train_on_device needs a seed or more, prioritized=False and devices=1")
    if env_kwargs and not isinstance(env, str):
        raise ValueError("env_kwargs goes with an id, not with a finished env")
    named = {"id": env, "kwargs": repr(dict(env_kwargs or {}))} if isinstance(env, str) else None
    about = {"agent": "recurrent", "env": named, "total_steps": total_steps}
    env = jax_envs.make(env, **env_kwargs or {}) if isinstance(env, str) else env
    if not hasattr(env, "max_episode_steps"):
        raise TypeError(f"{env!r} is not a JaxEnv; for a Gymnasium env, use RecurrentDQN")
    loop = plan(env, config, step_count(total_steps))

    with contextlib.ExitStack() as stack:
        folders = {}
        for seed in seeds if run_dir is not None else ():  # refuse a used folder before training
            summary = {"run_id": secrets.token_hex(8), "seed": seed, "config": config.to_dict()}
            folder = RunFolder(Path(run_dir or "", f"seed-{seed}"), about | summary, 0)
            folders[seed] = stack.enter_context(contextlib.closing(folder))
        began = time.monotonic()
        finals, reports = jax.device_get(jit(jax.vmap(loop.run))(*initial_states(loop, seeds)))
        seconds, runs = time.monotonic() - began, []
        if reports["diverged"].any():
            raise DivergedError
        check_learned(reports["updates"].sum())
        for index, seed in enumerate(seeds):
            final, report = jax.tree.map(lambda x, i=index: x[i, ...], (finals, reports))
            q = RecurrentQ(loop.model, final.best(config))
            policy = Policy(q, env.observation_space, env.action_space)
            runs.append(DeviceRun(seed, policy, _metrics(loop, report, seconds)))
            if seed in folders:
                policy.save(folders[seed].path / POLICY)
                for row in zip(*(column.tolist() for column in runs[-1].metrics.values())):
                    folders[seed].log(dict(zip(COLUMNS, row)))
    return runs


def plan(env: jax_envs.JaxEnv, config: RecurrentConfig, total_steps: int) -> DeviceLoop:
    """Fixes every size of a run."""
    limit, count = env.max_episode_steps, config.num_envs
    model = Model(config, env.observation_space, env.action_space, sizing.horizon(config, limit))
    length = sizing.first_sequence_len(config, limit, count)
    if (share := config.buffer_size // count) <= config.burn_in + length:
        raise ValueError(
            f"buffer_size gives each env {share} observations, less than a row; raise it"
        )
    carry_size = model.carry.size if sizing.stores_carry(config, limit, length) else 0
    rows = sizing.UPDATES_PER_ROUND * sizing.rows(config, length)
    replay = DeviceReplay(count, share, length, config.burn_in, carry_size, rows)
    vector_steps = max(1, round(sizing.round_steps(config, length) / count))
    rounds = -(-total_steps // (vector_steps * count))
    return DeviceLoop(
        env, model, replay, rounds, vector_steps, config.schedule_steps or total_steps
    )


def initial_states(loop: DeviceLoop, seeds: list[int]) -> tuple[Any, Any]:
    """Returns the arguments of `loop.run`, stacked over seeds."""
    states = [learner.initial_state(loop.model, loop.model.initialise(seed)) for seed in seeds]
    keys = np.array([np.random.SeedSequence(seed).generate_state(2) for seed in seeds])
    return jax.tree.map(lambda *leaves: np.stack(leaves), *states), keys


def _metrics(loop: DeviceLoop, report: dict[str, Any], seconds: float) -> dict[str, np.ndarray]:
    """Gathers the rounds into rows about `log_every` steps apart."""
    config, count = loop.model.config, loop.replay.num_envs
    each = loop.vector_steps * count
    rows = max(1, round(loop.rounds * each / config.log_every))
    starts = np.unique(np.arange(rows) * loop.rounds // rows)
    sums = {name: np.add.reduceat(values, starts) for name, values in report.items()}
    steps = np.append(starts[1:], loop.rounds) * each
    with np.errstate(invalid="ignore"):
        columns = {name: sums[name] / sums["episodes"] for name in ("return", "length")}
        columns |= {name: sums[name] / sums["updates"] for name in learner.METRICS}
    columns |= {
        "steps": steps,
        "seconds": seconds * steps / steps[-1],
        "episodes": sums["episodes"].cumsum(),
        "updates": sums["updates"].cumsum(),
        "eval_return": np.full(len(steps), np.nan),
        "epsilon": np.array([schedules.epsilon(config, s, loop.span, count).mean() for s in steps]),
        "learning_rate": schedules.learning_rate(config, steps, loop.span),
    }
    return {name: columns[name] for name in COLUMNS}
