"""Stepping a vector env, and stopping with a clear cause when it misbehaves."""

import contextlib
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from episodic_rl.arrays import Infos, Nested
from episodic_rl.buffers.vector import Autoreset
from episodic_rl.envs.source import EnvSource
from episodic_rl.errors import EnvError
from episodic_rl.spaces import Actions, Spec


class Step(NamedTuple):
    """A vector step whose values are finite, in fresh arrays. `obs` is a list of leaves."""

    obs: list[np.ndarray]
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Infos


class Stepper:
    """Drives a vector env with actions that are numbered from 0.

    If `masked` is true, the infos that it returns hold `action_mask` as `[N, actions]` booleans.
    """

    def __init__(self, envs: VectorEnv, source: EnvSource, use_action_mask: bool) -> None:
        self.envs, self.count = envs, envs.num_envs
        self.spec, self.actions = Spec(source.observation_space), Actions(source.action_space)
        self.autoreset = Autoreset(envs, self.spec)
        self.masked = use_action_mask
        first = getattr(getattr(envs, "envs", [None])[0], "env", envs)
        self._borrowed = source.given is envs or source.given is first

    def reset(self, seed: int) -> tuple[list[np.ndarray], Infos]:
        """Resets every env. From here on, masks are used only if this reset gave one."""
        with self.blaming():
            obs, infos = self.envs.reset(seed=seed)
        self.masked &= "action_mask" in infos
        return self._observed(obs), self._masks(infos)

    def restart(self, ended: np.ndarray) -> tuple[list[np.ndarray], Infos]:
        """Resets some envs, for a vector env that does not do so itself."""
        with self.blaming():
            obs, infos = self.envs.reset(options={"reset_mask": ended.copy()})
        return self._observed(obs), self._masks(infos)

    def step(self, actions: np.ndarray) -> Step:
        """Takes one step in every env."""
        with self.blaming():
            obs, reward, terminated, truncated, infos = self.envs.step(self.actions.decode(actions))
        _check_finite(reward, "reward")
        kept = self._masks(infos)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        if "final_obs" in infos:
            ends = terminated | truncated
            finals = self.autoreset.outcomes([None] * self.count, ends, infos)
            for env in np.flatnonzero(ends).tolist():
                for part in self.spec.flatten(finals[env]):
                    _check_finite(np.asarray(part)[None], "final observation", env)
            kept["final_obs"] = infos["final_obs"]
            kept["final_info"] = self._masks(infos.get("final_info", infos))
        return Step(self._observed(obs), np.array(reward, np.float64), terminated, truncated, kept)

    def close(self) -> None:
        """Closes envs that we made, and leaves no worker behind even if one has died."""
        if self._borrowed or self.envs.closed:
            return
        if isinstance(self.envs, AsyncVectorEnv):
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if all(process.is_alive() for process in self.envs.processes):
                    self.envs.close(timeout=5)
            for process in self.envs.processes:
                process.kill()
                process.join()
            self.envs.closed = True
        else:
            self.envs.close()

    @contextlib.contextmanager
    def blaming(self) -> Iterator[None]:
        """Turns whatever the envs raise into an `EnvError` that names the env."""
        try:
            yield
        except EnvError:
            raise
        except Exception as error:
            raise EnvError(self._blame(error)) from error

    def _blame(self, error: Exception) -> str:
        inner, cause = self.envs.unwrapped, f"{type(error).__name__}: {error}"
        if isinstance(inner, AsyncVectorEnv):
            for index, (pipe, process) in enumerate(zip(inner.parent_pipes, inner.processes)):
                if pipe is None:
                    return f"env {index} failed: {cause}"
                process.join(0.05)
                if process.exitcode is not None:
                    return f"the worker of env {index} died with exit code {process.exitcode}"
        owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        for index, env in enumerate(getattr(inner, "envs", ())):
            if any(owner is env for owner in owners):
                return f"env {index} failed: {cause}"
        for index, obs in enumerate(getattr(inner, "_env_obs", ())):  # could they not be stacked?
            try:
                self.spec.check(obs, "its observation")
            except ValueError as fault:
                return f"env {index} failed: {fault}"
        return f"the vector env failed: {cause}"

    def _observed(self, obs: Nested) -> list[np.ndarray]:
        with self.blaming():
            parts = self.spec.check(obs, "the batch of observations", lead=(self.count,))
        for part in parts:
            _check_finite(part, "observation")
        return [np.array(part) for part in parts]

    def _masks(self, infos: Infos) -> Infos:
        if not self.masked:
            return {}
        allowed = np.zeros((self.count, self.actions.count), bool)
        with self.blaming():
            for env, mask in enumerate(infos.get("action_mask", ())):
                if mask is not None:
                    allowed[env] = self.actions.mask(mask)
        allowed[~allowed.any(axis=1)] = True  # as in a final state, or where an env gave no mask
        return {"action_mask": allowed}


def _check_finite(batch: Any, name: str, offset: int = 0) -> None:
    batch = np.asarray(batch)
    if batch.dtype.kind == "f" and not (finite := np.abs(batch) <= 3.4e38).all():
        env = offset + np.argwhere(~finite)[0][0]
        value = "NaN" if np.isnan(batch[~finite][0]) else "an infinite value"
        raise EnvError(f"env {env} returned {value} in its {name}, which must be finite")
