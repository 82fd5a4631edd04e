"""The host's side of a run on the device: its sizes, rounds and metrics, and its checkpoint."""

import dataclasses
import functools
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
from gymnasium import spaces

from episodic_rl import jax_envs
from episodic_rl.actions import Actions, actions_of, has_box
from episodic_rl.arrays import Saved
from episodic_rl.buffers.store import check_fits, slot_bytes
from episodic_rl.config import MemoryConfig, RecurrentConfig, SACConfig, schedules
from episodic_rl.formats import archive, settings
from episodic_rl.formats.settings import COLUMNS
from episodic_rl.jax_envs.vector import VectorJaxEnv
from episodic_rl.learners import sizing, starting, trees
from episodic_rl.learners.compiling import jit
from episodic_rl.learners.device_loop import DeviceLoop, LoopState
from episodic_rl.learners.device_replay import DeviceReplay
from episodic_rl.learners.learner import JaxLearner
from episodic_rl.learners.placement import Placement
from episodic_rl.learners.q_function import PackedStep, RecurrentQ
from episodic_rl.networks.architecture import Architecture, check_known, resolve
from episodic_rl.networks.model import Model
from episodic_rl.policies.policy import Policy
from episodic_rl.spaces import Spec
from episodic_rl.training.core import check_pace

_PROBE_STEPS = 256
_HOST_ONLY = "eval_every", "eval_episodes", "best_by"


@dataclasses.dataclass
class Record:
    """What a checkpoint holds besides the settings and the arrays.

    Attributes:
        draw: What a round draws, on the device that the run began on.
        fingerprint: The steps of a probe of the env, then what it found.
        rows: The rows of metrics so far. Each has a value for each seed.
        sums: What has happened since the last row.
    """

    run_id: str
    env: Saved | None
    seeds: list[int]
    network: Architecture
    layout: Saved
    draw: Sequence[int] = ()
    fingerprint: Sequence[float] = ()
    rounds: int = 0
    seconds: float = 0.0
    rows: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)
    sums: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


class Training:
    """The state of every seed."""

    def __init__(self, env: jax_envs.JaxEnv, config: MemoryConfig, record: Record) -> None:
        self.config, self.record, self.placement = config, record, Placement(1)
        layout, count = sizing.Layout(**record.layout), config.num_envs
        model = Model(config, env.observation_space, env.action_space, record.network, None)
        envs = VectorJaxEnv(env, model.actions, count, config.use_action_mask)
        self._step = PackedStep(model)
        algorithm = starting.algorithm_for(model, envs.masked).using(self.placement.backend)
        if (ring_size := config.buffer_size // count) <= config.burn_in + layout.sequence_len:
            raise ValueError(
                f"buffer_size gives each env {ring_size} observations, less than a row; raise it"
            )
        if not self.placement.backend.parallel:  # an accelerator refuses at once by itself
            each = slot_bytes(model.spec, Spec(model.actions.stored)) * len(record.seeds)
            check_fits(config.buffer_size, each, "buffer_size")
        record.draw = draw = sizing.Draw(*record.draw or layout.draw(algorithm.model))
        carry_size, length = model.carry.size * layout.stores_carry, layout.sequence_len
        replay = DeviceReplay(
            count, ring_size, length, config.burn_in, carry_size, draw.updates * draw.rows
        )
        vector_steps = max(1, round(layout.round_steps(config) / count))
        self.loop = DeviceLoop(envs, algorithm, replay, draw, vector_steps)

        states = [algorithm.init(model.initialise(seed), seed) for seed in record.seeds]
        keys = np.array([np.random.SeedSequence(seed).generate_state(2) for seed in record.seeds])
        first = self.placement.replicate((jax.tree.map(lambda *x: np.stack(x), *states), keys))
        placed = functools.partial(jit, device=self.placement.first)
        self.state: LoopState = placed(jax.vmap(self.loop.start))(*first)
        self._round = placed(jax.vmap(self.loop.round, (0, None)), donate_argnums=0)

    @classmethod
    def new(
        cls,
        env: jax_envs.JaxEnv,
        named: Saved | None,
        seeds: list[int],
        config: MemoryConfig,
        total_steps: int,
    ) -> "Training":
        """Starts a run. As on the host, its rows are sized by the episodes of random actions."""
        if config.prioritized or config.devices > 1 or not seeds or len(set(seeds)) < len(seeds):
            raise ValueError(
                "train_on_device needs one or more different seeds, prioritized=False and devices=1"
            )
        default = type(config)()
        if unused := [x for x in _HOST_ONLY if getattr(config, x) not in (0, getattr(default, x))]:
            raise ValueError(
                f"train_on_device makes no evaluations, and so takes no {' or '.join(unused)}; "
                "evaluate the policies that it returns"
            )
        limit, count = env.max_episode_steps, config.num_envs
        first = sizing.Layout.first(config, limit, count)
        actions = JaxLearner.actions_for(
            config, env.action_space, config.use_action_mask and hasattr(env, "action_mask")
        )
        shortest, longest, fingerprint = _probe(env, actions, config, _PROBE_STEPS)
        layout = first.settled(config, None, shortest, longest)
        if layout != first:  # episodes may yet outgrow the rows
            layout = dataclasses.replace(layout, stores_carry=config.stored_carry)
        horizon = sizing.horizon(config, limit if layout == first else layout.sequence_len)
        leaves = Spec(env.observation_space).leaves
        sizes = resolve(config, leaves, actions, horizon), dataclasses.asdict(layout)
        record = Record(secrets.token_hex(8), named, seeds, *sizes)
        record.fingerprint = [_PROBE_STEPS, *fingerprint]
        training = cls(env, config, record)
        pace = training.loop.round_steps / layout.updates
        check_pace(total_steps, pace, sizing.MORE_UPDATES)
        return training

    @classmethod
    def load(
        cls,
        path: Path,
        env: jax_envs.JaxEnv,
        named: Saved | None,
        seeds: list[int],
        config: MemoryConfig | None,
        fields: Mapping[str, object],
    ) -> "Training":
        """Returns a saved run, once it is clear that these arguments describe it."""
        with archive.reading(path, "record", "config") as saved:
            kind = config_class(env.action_space)
            record = Record(**saved["record"])
            known = settings.complete(kind.KIND, saved["config"])
            check_known(record.network)
            stored = kind.from_dict(known, (vars(config) if config else {}) | {**fields})
        config = kind.build(config or stored, fields)
        was = stored.to_dict() | {"env": record.env, "seeds": record.seeds}
        now = config.to_dict() | {"env": named, "seeds": seeds}
        if changed := [f"{name}={was[name]!r}" for name in was if was[name] != now[name]]:
            raise ValueError(
                f"the run in {path.parent.parent} has {', '.join(changed)}; pass the same to "
                "resume it, or choose another run_dir"
            )
        steps, *fingerprint = record.fingerprint
        factored, continuous = record.network["factored"], isinstance(config, SACConfig)
        actions = actions_of(env.action_space, factored, continuous)
        *_, found = _probe(env, actions, config, int(steps))
        if len(found) != len(fingerprint) or not np.allclose(
            found, fingerprint, 1e-2, equal_nan=True
        ):
            raise ValueError(
                f"the env does not behave as that of the run in {path.parent.parent} did; pass the "
                "same to resume it, or choose another run_dir"
            )
        training = cls(env, config, record)
        like, layout = training.state, training.loop.algorithm.layouts
        with archive.reading(path, "config", "learner", "state") as saved:
            learner = trees.restore(saved["learner"], like.learner, "learner", layout)
            rest = like._replace(learner=None)
            fresh = {k: x for k, x in trees.by_path(rest).items() if "/behaviour/" in k}
            rest = trees.restore(fresh | saved["state"], rest, "state")  # format 2 lacks some
        training.state = rest._replace(learner=learner)
        return training

    @property
    def steps(self) -> int:
        """The env steps that each seed has made."""
        return self.record.rounds * self.loop.round_steps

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

    def row(self) -> None:
        """Adds what has happened since the last row to the record's rows."""
        record, config = self.record, self.config
        sums, record.sums = record.sums, {}
        episodes, updates = sums.pop("episodes"), sums.pop("updates")
        with np.errstate(invalid="ignore"):
            row = {
                k: x / (episodes if k in ("return", "length") else updates) for k, x in sums.items()
            }
        for name, more in (("episodes", episodes), ("updates", updates)):
            row[name] = more + record.rows.get(name, [0])[-1]
        fixed = schedules.logged(config, self.steps, config.num_envs)
        fixed |= {"steps": self.steps, "seconds": record.seconds}
        earlier = [[math.nan] * len(record.seeds)] * len(record.rows.get("steps", ()))
        for name in dict.fromkeys([*COLUMNS, *record.rows, *row]):
            values = np.broadcast_to(row.get(name, fixed.get(name, math.nan)), len(record.seeds))
            record.rows.setdefault(name, earlier.copy()).append(values.tolist())

    def policies(self) -> list[Policy]:
        """Returns each seed's greedy one."""
        env, stacked, policies = self.loop.envs.env, self.placement.fetch(self.state.learner), []
        for at in range(len(self.record.seeds)):
            state = jax.tree.map(lambda x, at=at: x[at, ...], stacked)
            q = RecurrentQ(self._step, self.loop.algorithm.weights(state, best=True))
            policies.append(
                Policy(q, env.observation_space, env.action_space, self.loop.envs.masked)
            )
        return policies

    def save(self, path: Path) -> None:
        """Writes the checkpoint of all seeds."""
        saved = {"record": vars(self.record), "config": self.config.to_dict()}
        saved["learner"] = trees.by_path(self.state.learner, self.loop.algorithm.layouts)
        saved["state"] = trees.by_path(self.state._replace(learner=None))
        archive.write(path, saved)


def config_class(space: spaces.Space) -> type[MemoryConfig]:
    """Returns the class of settings for these actions."""
    return SACConfig if has_box(space) else RecurrentConfig


def _probe(
    env: jax_envs.JaxEnv, actions: Actions, config: MemoryConfig, steps: int
) -> tuple[float, int, list[float]]:
    envs = VectorJaxEnv(env, actions, config.num_envs, config.use_action_mask)
    probe = jit(functools.partial(envs.probe, steps=steps), Placement(1).first)
    shortest, longest, fingerprint = probe(jax.random.key(0))
    return float(shortest), int(longest), fingerprint.tolist()
