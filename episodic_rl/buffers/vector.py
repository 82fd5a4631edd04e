"""Writing a vector env's steps, whichever way it resets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import ArrayLike

from episodic_rl.arrays import Infos, Nested
from episodic_rl.spaces import Spec


def batched_infos(infos: Infos | Sequence[Infos]) -> Infos:
    """Returns a vector env's infos by name, even if `DictInfoToList` has put them by env."""
    if not isinstance(infos, list | tuple):
        return infos  # type: ignore[return-value]
    batched: Infos = {}
    for env, info in enumerate(infos):
        for name, value in (info or {}).items():
            batched.setdefault(name, np.full(len(infos), None))[env] = value
            batched.setdefault(f"_{name}", np.zeros(len(infos), bool))[env] = True
    if "final_info" in batched:
        batched["final_info"] = batched_infos(list(batched["final_info"]))
    return batched


class Autoreset:
    """The one place that knows Gymnasium's three autoreset modes.

    Attributes:
        mode: The vector env's mode.
        ended: `[num_envs]`. Envs whose episode has ended and whose next one has not begun.
    """

    def __init__(self, envs: VectorEnv, spec: Spec) -> None:
        # ale-py shares its metadata between instances, so the attribute comes first.
        mode = getattr(envs.unwrapped, "autoreset_mode", None)
        self.mode = AutoresetMode(mode or envs.metadata.get("autoreset_mode", "NextStep"))
        self.ended = np.zeros(envs.num_envs, bool)
        self._spec = spec

    def roles(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Says which envs made a real transition, and which now show a first observation.

        Args:
            ends: `[num_envs]`. `terminated | truncated` of this vector step.
        """
        if self.mode is AutoresetMode.SAME_STEP:
            return np.ones_like(ends), ends
        if self.mode is AutoresetMode.NEXT_STEP:
            return ~self.ended, self.ended
        return np.ones_like(ends), np.zeros_like(ends)

    def advance(self, ends: np.ndarray) -> None:
        """Moves past a vector step."""
        real, first = self.roles(ends)
        self.ended = ends & real & ~first

    def rows(self, batch: Any) -> list[Any]:
        """Splits a batch of observations by env."""
        if not self._spec.nested:
            return list(batch)
        return [self._spec.unflatten(row) for row in zip(*self._spec.flatten(batch, "obs"))]

    def outcomes(self, rows: list[Any], ends: np.ndarray, infos: Infos) -> list[Any]:
        """Returns the observation that each env's step led to, the true final one included."""
        if self.mode is not AutoresetMode.SAME_STEP or not ends.any():
            return rows
        if "final_obs" not in infos:
            raise ValueError(
                "an episode ended, but infos has no 'final_obs'; pass the step's infos"
            )
        final = infos["final_obs"]
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            final = self.rows(final)
        return [final[env] if end else row for env, (row, end) in enumerate(zip(rows, ends))]


class VectorWriter:
    """Writes a vector env's steps to a buffer as real transitions, in any autoreset mode.

    The buffer's `extras` are read from the infos, by name.

    Args:
        buffer: Any of the three buffers, or a `TorchBuffer`, built with the env's `num_envs`.
        envs: The vector env. The writer reads its mode and never steps it.
    """

    def __init__(self, buffer: Any, envs: VectorEnv) -> None:
        if buffer.num_envs != envs.num_envs:
            raise ValueError(
                f"the buffer has num_envs={buffer.num_envs}, but there are {envs.num_envs} envs; "
                f"build it with num_envs={envs.num_envs}"
            )
        self._to_numpy = getattr(buffer, "_to_numpy", lambda value: value)
        self._buffer = getattr(buffer, "buffer", buffer)
        self.autoreset = Autoreset(envs, self._buffer.obs_spec)

    def start(
        self, obs: Nested, infos: Infos | None = None, *, mask: ArrayLike | None = None
    ) -> None:
        """Opens episodes, after `envs.reset()`.

        Args:
            obs: The batch of observations.
            infos: The infos that came with it.
            mask: After a partial reset, its `reset_mask`. By default every env starts.
        """
        buffer = self._buffer
        obs, infos, mask = self._to_numpy((obs, batched_infos(infos or {}), mask))
        chosen = self._each("mask", np.ones(buffer.num_envs) if mask is None else mask, bool)
        starts = self._starts(self._rows(obs), infos, chosen)
        for start in starts:
            buffer.write_start(*start)
        self.autoreset.ended = self.autoreset.ended & ~chosen

    def add(
        self,
        actions: Nested,
        obs: Nested,
        rewards: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        infos: Infos,
        *,
        carry: ArrayLike | None = None,
    ) -> None:
        """Writes one vector step: the actions, then what `envs.step` returned for them.

        If any env's step is refused, none is written.

        Args:
            actions: The batch of actions.
            obs: The batch of observations.
            rewards: `[num_envs]`.
            terminated: `[num_envs]`.
            truncated: `[num_envs]`.
            infos: The infos of the step.
            carry: `[num_envs, carry_size]`, for an `EpisodicBuffer` that stores carries.
        """
        buffer = self._buffer
        actions, obs, rewards, terminated, truncated, infos, carry = self._to_numpy(
            (actions, obs, rewards, terminated, truncated, batched_infos(infos), carry)
        )
        terminated = self._each("terminated", terminated, bool)
        truncated = self._each("truncated", truncated, bool)
        ends = terminated | truncated
        real, first = self.autoreset.roles(ends)
        rows = self._rows(obs)
        outcomes = self.autoreset.outcomes(rows, ends, infos)
        leaves = [
            self._each("actions", leaf) for leaf in buffer.action_spec.flatten(actions, "actions")
        ]
        actions = map(buffer.action_spec.unflatten, zip(*leaves))
        flags = self._each("rewards", rewards).tolist(), terminated.tolist(), truncated.tolist()
        if carry is not None:
            carry = buffer.carry_spec.check(carry, "carry", False, (buffer.num_envs,))
        steps = []
        for env, step in enumerate(zip(actions, outcomes, *flags)):
            if real[env]:
                source = infos.get("final_info", infos) if first[env] else infos
                checked = buffer.check_step(*step, env, self._extras(source, env))
                steps.append(checked if carry is None else (*checked, carry[env]))
        starts = self._starts(rows, infos, first)
        for step in steps:
            buffer.write_step(*step)
        for start in starts:
            buffer.write_start(*start)
        self.autoreset.advance(ends)

    def _each(self, name: str, values: Any, dtype: Any = None) -> np.ndarray:
        values = np.asarray(values, dtype)
        if values.shape[:1] != (count := self._buffer.num_envs,):
            raise ValueError(f"{name} has shape {values.shape}; pass one for each of {count} envs")
        return values

    def _rows(self, obs: Nested) -> list[Any]:
        spec = self._buffer.obs_spec
        leaves = [self._each("obs", leaf) for leaf in spec.flatten(obs, "obs")]
        return self.autoreset.rows(spec.unflatten(leaves))

    def _starts(self, rows: list[Any], infos: Infos, chosen: np.ndarray) -> list[tuple[int, Any]]:
        return [
            (env, self._buffer.check_obs(rows[env], self._extras(infos, env), "obs"))
            for env in np.flatnonzero(chosen).tolist()
        ]

    def _extras(self, infos: Infos, env: int) -> dict[str, Any] | None:
        spec = self._buffer.extras_spec
        if not spec.leaves:
            return None
        for name in spec.space:  # Gymnasium fills in zeros for an env that gave no such entry
            if name not in infos or not infos.get(f"_{name}", {env: True})[env]:
                raise ValueError(
                    f"the infos of env {env} have no {name!r}, which the buffer keeps in its "
                    "extras; the env must give it with every observation"
                )
        return spec.unflatten([part[env] for part in spec.flatten(infos, "infos")])
