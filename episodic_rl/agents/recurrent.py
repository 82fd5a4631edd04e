"""What both agents with memory share, which is all but their settings."""

import dataclasses
import functools
from typing import Self

import jax
import numpy as np

from episodic_rl.agents.base import Agent, Kind, Parts, load_agent
from episodic_rl.arrays import Saved
from episodic_rl.config import MemoryConfig
from episodic_rl.envs.source import EnvKwargs, EnvLike, EnvSource
from episodic_rl.errors import notify
from episodic_rl.formats.archive import PathLike
from episodic_rl.learning import kinds
from episodic_rl.learning.learner import JaxLearner
from episodic_rl.learning.q_function import RecurrentQ
from episodic_rl.runs.learner import Team
from episodic_rl.runs.run import Run


def _start(
    envs: EnvSource, config: MemoryConfig, seed: int | None, _: Parts, saved: Saved | None
) -> Run:
    team = Team()
    if jax.process_count() > 1:
        if envs.given is not None or config.replay == "device":
            raise ValueError(
                "processes that learn together must keep in step; pass an env id or a function, "
                "and leave replay on the host"
            )
        team = Team(jax.process_index(), jax.process_count(), _largest)
    choose = functools.partial(kinds.actions_for, config)
    build = functools.partial(JaxLearner, config)
    return Run(envs, config, seed, choose, build, team, saved)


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
        **fields: Any fields of the settings, your own parts included.
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        config: MemoryConfig | None = None,
        env_kwargs: EnvKwargs | None = None,
        seed: int | None = None,
        **fields: object,
    ) -> None:
        settings = self.KIND.settings.build(config, fields)
        self.run = self.KIND.start(EnvSource(env, env_kwargs), settings, seed, {}, None)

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
        """
        parts = {"core": core, "encoder": encoder, "optimizer": optimizer}
        parts |= {"extra_loss": extra_loss, "exploration": exploration}
        return load_agent(cls, path, env, env_kwargs, parts)
