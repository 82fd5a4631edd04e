"""What both agents with memory share, which is all but their settings."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from gymnasium import spaces

from episodic_rl.agents.base import Agent
from episodic_rl.agents.restoring import Kind, Parts, load_run
from episodic_rl.arrays import Saved
from episodic_rl.config import MemoryConfig
from episodic_rl.datasets.dataset import Dataset, DatasetLike
from episodic_rl.envs.source import EnvKwargs, EnvLike, EnvSource
from episodic_rl.errors import ArchiveError, notify
from episodic_rl.formats import archive
from episodic_rl.formats.archive import PathLike
from episodic_rl.learning import kinds
from episodic_rl.learning.learner import JaxLearner
from episodic_rl.learning.q_function import RecurrentQ
from episodic_rl.learning.transfer import inheriting
from episodic_rl.policies.policy import Policy
from episodic_rl.runs.callbacks import CallbackLike
from episodic_rl.runs.driving import drive
from episodic_rl.runs.learner import Origin, Team
from episodic_rl.runs.loggers import Logger
from episodic_rl.runs.run import Run, Spaces
from episodic_rl.runs.state import step_count
from episodic_rl.spaces import Spec, rebuild

Earlier = Policy | Agent | PathLike


def _start(
    envs: EnvSource | Spaces, config: MemoryConfig, seed: int | None, _: Parts, origin: Origin
) -> Run:
    team = Team()
    if jax.process_count() > 1:
        if getattr(envs, "given", None) is not None or config.replay == "device":
            raise ValueError(
                "processes that learn together must keep in step; pass an env id or a function, "
                "and leave replay on the host"
            )
        team = Team(jax.process_index(), jax.process_count(), _largest)
    choose = functools.partial(kinds.actions_for, config)
    build = functools.partial(JaxLearner, config)
    return Run(envs, config, seed, choose, build, team, origin)


def _largest(value: int | np.ndarray) -> int | list[float]:
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(np.asarray(value)).max(axis=0).tolist()


def _saved_config(policy: Saved, parts: Parts) -> MemoryConfig:
    config = kinds.saved_config(policy["kind"], policy["config"], parts)
    if config.devices > jax.local_device_count():
        notify(f"the agent was saved with devices={config.devices}; here it uses one")
        return dataclasses.replace(config, devices=1)
    return config


def kind_of(settings: type[MemoryConfig]) -> Kind:
    """Returns how the agent with these settings is built and read back."""
    return Kind(settings, _start, _saved_config, RecurrentQ.from_state)


class RecurrentAgent(Agent):
    """An agent with memory.

    Args:
        env: A Gymnasium id, a function that returns an env, an env, or a vector env.
        config: The settings, whole. Keyword arguments are laid over them.
        env_kwargs: Keyword arguments for the id or the function.
        seed: Seeds the network, the envs, exploration and replay. By default one is drawn.
        demonstrations: A dataset to learn from beside the env, until the agent does better.
        init_from: A policy, an agent, or the file or run folder of one. Its network, weights and
            `gamma` are taken over. Steps, replay and schedules start afresh.
        **fields: Any fields of the settings, your own parts included.
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        config: MemoryConfig | None = None,
        env_kwargs: EnvKwargs | None = None,
        seed: int | None = None,
        demonstrations: DatasetLike | None = None,
        init_from: Earlier | None = None,
        **fields: object,
    ) -> None:
        settings, policy = _settings(self.KIND, config, fields, init_from)
        origin = Origin(
            policy=policy, dataset=None if demonstrations is None else Dataset(demonstrations)
        )
        self.run = _begin(EnvSource(env, env_kwargs), settings, seed, origin)

    @classmethod
    def from_dataset(
        cls,
        data: DatasetLike,
        *,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        env: EnvLike | None = None,
        env_kwargs: EnvKwargs | None = None,
        config: MemoryConfig | None = None,
        seed: int | None = None,
        init_from: Earlier | None = None,
        **fields: object,
    ) -> Self:
        """Returns an agent that learns from logged episodes, with `fit`.

        Args:
            data: Episodes as mappings, an `EpisodicBuffer`, the path of a saved one, or a Minari
                dataset. One episode in twenty, up to about 32, is held out for metrics.
            observation_space: Needed only if neither the dataset nor an env says.
            action_space: Likewise.
            env: With one, it evaluates there, and `train` goes on online.
            env_kwargs: Keyword arguments for that env.
            config: As for a new agent.
            seed: Likewise.
            init_from: Likewise.
            **fields: Likewise.
        """
        (settings, policy), dataset = _settings(cls.KIND, config, fields, init_from), Dataset(data)
        envs: EnvSource | Spaces
        if env is None:
            envs = dataset.resolved_spaces(observation_space, action_space)
        else:
            envs = EnvSource(env, env_kwargs)
        return cls.of(
            _begin(envs, settings, seed, Origin(None, policy, frozenset(), dataset, True))
        )

    def fit(
        self,
        updates: int,
        *,
        run_dir: PathLike | None = None,
        progress: bool = True,
        callback: CallbackLike = None,
        loggers: Sequence[Logger] = (),
        tensorboard: bool = False,
        eval_env: EnvLike | None = None,
    ) -> Self:
        """Learns from the dataset alone, until it has made `updates` in all, give or take three.

        The other arguments are those of `train`. Where a setting counts env steps between rows,
        evaluations or checkpoints, an update counts as 50.
        """
        if not getattr(self.run.learner, "demonstrations", None):
            raise ValueError(
                "fit needs a dataset; build the agent with from_dataset, load one that was saved "
                "with its buffer, or use train"
            )
        outputs = run_dir, progress, callback, loggers, tensorboard, eval_env
        drive(self, self.run, step_count(updates, "updates"), True, *outputs)
        return self

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        env: EnvLike | None = None,
        env_kwargs: EnvKwargs | None = None,
        core: object = None,
        encoder: object = None,
        optimizer: object = None,
        extra_loss: object = None,
        exploration: object = None,
        **fields: object,
    ) -> Self:
        """Returns a saved agent, ready to go on training.

        Args:
            path: A saved file, or a run folder.
            env: The env, if the agent was built with your own and not with an id.
            env_kwargs: Keyword arguments for that env.
            core: The core, if the agent was built with one of your own.
            encoder: Likewise.
            optimizer: Likewise.
            extra_loss: Likewise.
            exploration: Likewise.
            **fields: Settings to change, but for those that would change the network.
        """
        parts = {"core": core, "encoder": encoder, "optimizer": optimizer}
        parts |= {"extra_loss": extra_loss, "exploration": exploration}
        named = {name: part for name, part in parts.items() if isinstance(part, str)}
        return cls.of(load_run(cls.KIND, path, env, env_kwargs, parts, named | fields))


def _settings(
    kind: Kind, config: MemoryConfig | None, fields: Mapping[str, object], earlier: Earlier | None
) -> tuple[MemoryConfig, Saved | None]:
    """Returns a new agent's settings, and the policy that it starts from."""
    settings: Any = kind.settings.build(config, fields)
    if earlier is None:
        return settings, None
    earlier = earlier.policy() if isinstance(earlier, Agent) else earlier
    if isinstance(earlier, Policy):
        own = vars(earlier.q.model.config) if isinstance(earlier.q, RecurrentQ) else {}
        return inheriting(settings, fields, policy := earlier.state(), own), policy
    with archive.reading(archive.saved_file(earlier), "policy") as saved:
        if "policy" not in saved:
            raise ArchiveError("holds episodes, and no policy; pass it as demonstrations")
    return inheriting(settings, fields, saved["policy"], {}), saved["policy"]


def _begin(envs: EnvSource | Spaces, config: MemoryConfig, seed: int | None, origin: Origin) -> Run:
    if origin.dataset:
        origin.dataset.masked &= config.use_action_mask
    if origin.policy and isinstance(envs, EnvSource):
        envs.check_spaces(*map(rebuild, origin.policy["spaces"]))
    elif origin.policy and not isinstance(envs, EnvSource):
        for own, wanted in zip(envs, map(rebuild, origin.policy["spaces"])):
            if not Spec(own).matches(Spec(wanted)):
                raise ValueError(f"the dataset has {own}, but init_from was built for {wanted}")
    return _start(envs, config, seed, {}, origin)
