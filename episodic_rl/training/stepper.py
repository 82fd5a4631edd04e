"""Stepping a vector env, and stopping with a clear cause when it misbehaves."""

import contextlib
import time
import traceback
from collections.abc import Iterator, Sequence

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from episodic_rl import signals
from episodic_rl.actions import Actions
from episodic_rl.arrays import Infos, Nested
from episodic_rl.buffers.vector import Autoreset, batched_infos
from episodic_rl.envs.infos import numbers_in
from episodic_rl.envs.masks import Found, find_mask, unbatched
from episodic_rl.envs.source import EnvSource
from episodic_rl.errors import EnvError
from episodic_rl.spaces import MISSING_REMEDY, Spec, first_not_finite
from episodic_rl.training.actor import Episode, Timestep

_CLOSING_SECONDS = 3


class Stepper:
    """Drives a vector env with stored actions, and tells what happens as timesteps.

    Attributes:
        count: The envs.
        streams: Their streams.
        masked: Whether any has given an action mask.
        returns: `[count]`. Those of the open episodes, so far.
        lengths: `[count]`. Likewise their steps.
    """

    def __init__(
        self,
        envs: VectorEnv,
        source: EnvSource,
        actions: Actions,
        use_action_mask: bool,
        missing_values: bool,
    ) -> None:
        self.envs, self.count, self.actions = envs, envs.num_envs, actions
        self.streams, self.spec = self.count * source.streams_each, Spec(source.stepped_space)
        self._autoreset, self._all = Autoreset(envs, self.spec), np.arange(self.count)
        self.masked, self._ask = False, source.vector_masks(envs)
        self._obeys, self._missing_values = use_action_mask and actions.maskable, missing_values
        first = getattr(getattr(envs, "envs", [None])[0], "env", envs)
        self._borrowed = source.given is envs or source.given is first
        self.returns, self.lengths = np.zeros(self.count), np.zeros(self.count, np.int64)

    def reset(self, seed: int) -> Timestep:
        """Begins an episode in every env."""
        self._autoreset.ended[:] = self.returns[:] = self.lengths[:] = False
        with self.wrap_env_errors():
            obs, infos = self.envs.reset(seed=seed)
        return self._shown(obs, batched_infos(infos))

    def step(self, actions: np.ndarray) -> list[Timestep]:
        """Returns what the actions led to, and then the first observations of any new episodes."""
        with self.wrap_env_errors():
            obs, reward, terminated, truncated, infos = self.envs.step(self.actions.decode(actions))
            if np.size(reward) != self.count:
                raise ValueError(f"its rewards have the shape {np.shape(reward)}; give one each")
        reward, infos = np.array(np.ravel(reward), np.float64), batched_infos(infos)
        _check_finite(reward, "reward")
        terminated = np.array(terminated, bool)
        ended = terminated | np.array(truncated, bool)
        real, first = self._autoreset.roles(ended)
        self._autoreset.advance(ended)
        shown = outcome = self._shown(obs, infos)
        if finals := self._autoreset.finals(ended, infos):
            outcome = self._with_finals(shown, finals, infos)
        self.returns += reward * real
        self.lengths += real
        outcome = outcome._replace(
            reward=reward,
            terminated=terminated,
            ended=ended,
            steps=int(real.sum()),
            episodes=self._close_episodes(ended & real, infos.get("final_info", infos)),
        )
        if self._autoreset.mode is AutoresetMode.DISABLED and ended.any():
            with self.wrap_env_errors():
                obs, infos = self.envs.reset(options={"reset_mask": ended.copy()})
            shown, first = self._shown(obs, batched_infos(infos)), ended
        return [x.only(chosen) for x, chosen in ((outcome, real), (shown, first)) if chosen.any()]

    def close(self) -> None:
        """Closes envs that we made, and leaves no worker behind even if one has died or hangs."""
        if self._borrowed or self.envs.closed:
            return
        if not isinstance(self.envs, AsyncVectorEnv):
            with signals.abandonable():
                self.envs.close()
            return
        self.envs.closed, deadline = True, time.monotonic() + _CLOSING_SECONDS
        for pipe in filter(None, self.envs.parent_pipes):
            with contextlib.suppress(OSError):
                pipe.send(("close", None))
        for process in self.envs.processes:  # Gymnasium's own `close` joins with no limit
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()

    @contextlib.contextmanager
    def wrap_env_errors(self) -> Iterator[None]:
        """Turns whatever the envs raise into an `EnvError` that names the env."""
        try:
            with signals.abandonable():
                yield
        except (EnvError, Warning):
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

    def _shown(self, obs: Nested, infos: Infos) -> Timestep:
        """Returns what every env shows now, in fresh arrays."""
        with self.wrap_env_errors():
            parts = self.spec.check(obs, "the batch of observations", lead=(self.count,))
        for part in parts:
            _check_finite(part, "observation", self._missing_values)
        return Timestep(self._all, list(map(np.array, parts)), self._masks(obs, infos, ask=True))

    def _with_finals(self, shown: Timestep, finals: dict[int, Nested], infos: Infos) -> Timestep:
        """Puts back the last observation and mask of each env that has already been reset."""
        obs = [leaf.copy() for leaf in shown.obs]
        with self.wrap_env_errors():
            for env, final in finals.items():
                for leaf, part in zip(obs, self.spec.check(final, "its final observation")):
                    leaf[env] = part
        for leaf in obs:
            _check_finite(leaf, "final observation", self._missing_values)
        if (allowed := self._masks(None, infos.get("final_info", infos))) is not None:
            others = np.isin(self._all, list(finals), invert=True)
            allowed[others] = True if shown.allowed is None else shown.allowed[others]
        return Timestep(self._all, obs, allowed)

    def _close_episodes(self, ended: np.ndarray, infos: Infos) -> list[Episode]:
        episodes = []
        for env in np.flatnonzero(ended).tolist():
            total, length = self.returns.item(env), self.lengths.item(env)
            episodes.append(Episode(env, total, length, numbers_in(infos, env)))
            self.returns[env] = self.lengths[env] = 0
        return episodes

    def _masks(self, obs: Nested, infos: Infos, ask: bool = False) -> np.ndarray | None:
        """Returns what each env allows, wherever it says so. With `ask`, methods are called."""
        if not self._obeys:
            return None
        with self.wrap_env_errors():
            masks = self._find_masks(obs, infos, ask)
            self.masked |= any(mask is not None for mask in masks)
            if not self.masked:
                return None
            allowed = np.zeros((self.count, self.streams // self.count, self.actions.options), bool)
            for env, mask in enumerate(masks):
                if (found := mask if isinstance(mask, Found) else Found(mask)).value is not None:
                    allowed[env] = self._flags(found)
        allowed[~allowed.any(axis=-1)] = True  # as in a final state, or where an env gave no mask
        return allowed.reshape(self.count, -1)

    def _flags(self, found: Found) -> np.ndarray:
        return self.actions.mask(found.value, end_to_end=found.by_method)

    def _find_masks(self, obs: Nested, infos: Infos, ask: bool) -> Sequence[Nested]:
        if found := find_mask(obs, infos):
            return unbatched(found.value)
        return [Found(mask, by_method=True) for mask in self._ask()] if ask and self._ask else ()


class TeamStepper(Stepper):
    """Steps `TeamEnv`s, and gives each member a stream. A step is one of a whole team."""

    def reset(self, seed: int) -> Timestep:
        return self._by_member(super().reset(seed))[0]

    def step(self, actions: np.ndarray) -> list[Timestep]:
        by_env = actions.reshape(self.count, -1, *actions.shape[1:])
        return [part for whole in super().step(by_env) for part in self._by_member(whole)]

    def _by_member(self, whole: Timestep) -> list[Timestep]:
        members = self.streams // self.count
        *seen, reward, acted, present, terminated = (x.reshape(-1, *x.shape[2:]) for x in whole.obs)
        streams = (whole.streams[:, None] * members + np.arange(members)).ravel()
        allowed = None if whole.allowed is None else whole.allowed.reshape(len(streams), -1)
        shown = Timestep(streams, [streams % members, *seen], allowed)
        outcome = Timestep(*shown[:3], reward, terminated, ~present, whole.steps, whole.episodes)
        pairs = (outcome, acted), (shown, present & ~acted)
        return [timestep.only(chosen) for timestep, chosen in pairs if chosen.any()]

    def _flags(self, found: Found) -> np.ndarray:
        anything = np.ones(self.actions.options, bool)
        return np.array([anything if x is None else self.actions.mask(x) for x in found.value])


def stepper_for(
    envs: VectorEnv,
    source: EnvSource,
    actions: Actions,
    use_action_mask: bool,
    missing_values: bool,
) -> Stepper:
    """Returns what drives these envs."""
    kind = TeamStepper if source.members else Stepper
    return kind(envs, source, actions, use_action_mask, missing_values)


def _check_finite(batch: np.ndarray, name: str, missing_values: bool = False) -> None:
    if (at := first_not_finite(batch, missing_values)) is not None:
        value = "NaN" if np.isnan(batch[at]) else "an infinite value"
        remedy = MISSING_REMEDY if value == "NaN" and name != "reward" else ""
        raise EnvError(f"env {at[0]} returned {value} in its {name}, which must be finite{remedy}")
