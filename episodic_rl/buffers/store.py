"""The step store under every buffer: a ring for each env, a slot for each observation."""

import contextlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from episodic_rl.arrays import Saved
from episodic_rl.errors import TooLargeError
from episodic_rl.formats import archive
from episodic_rl.spaces import Spec

_STEP_BYTES = 9  # reward, terminated and position
_CHUNK = 1 << 16  # slots that are checked at a time


class Store:
    """Columns of slots. A slot holds an observation and the step that led to it.

    Each env numbers its observations 0, 1, 2 and so on, and keeps the newest `ring_size` of them.
    Serial `s` is in slot `env * ring_size + s % ring_size`. Nothing here checks its input.

    Attributes:
        observed: A column for each leaf of the observation, then for each leaf of the extras.
        actions: A column for each leaf of the action.
        position: The observation's place in its episode, from 1. It is 0 in an unwritten slot.
        written: For each env, the serial that its next observation will get.
        open: For each env, the newest observation's position, or 0 if its episode has ended.
        steps: How many steps are held, with the observations on both sides.
    """

    def __init__(
        self, num_envs: int, ring_size: int, observed: Sequence[Spec], action: Spec
    ) -> None:
        self.num_envs, self.ring_size, self.size = num_envs, ring_size, num_envs * ring_size
        self.observed = [column for spec in observed for column in spec.zeros(self.size)]
        self.actions = action.zeros(self.size)
        self.reward = np.zeros(self.size, np.float32)
        self.terminated = np.zeros(self.size, bool)
        self.position = np.zeros(self.size, np.int32)
        self.written, self.open, self.steps = [0] * num_envs, [0] * num_envs, 0

    @property
    def columns(self) -> list[np.ndarray]:
        """Every column, in the order that `append` takes values."""
        return [*self.observed, *self.actions, self.reward, self.terminated, self.position]

    def slot(self, env: int | np.ndarray, serial: int | np.ndarray) -> Any:
        """Returns where an observation is kept. Takes integers or arrays."""
        return env * self.ring_size + serial % self.ring_size

    def shift(self, slots: np.ndarray, by: int | np.ndarray) -> np.ndarray:
        """Moves slots forward or back within their own rings."""
        moved = (slots + by) % self.ring_size
        return moved if self.num_envs == 1 else moved + slots // self.ring_size * self.ring_size

    def back(self, slots: np.ndarray, by: int | np.ndarray) -> np.ndarray:
        """Like `shift` by `-by`, for indexing only: a lone ring wraps through negative indices."""
        return slots - by if self.num_envs == 1 else self.shift(slots, -by)

    def oldest(self, env: int) -> int:
        """Returns the serial of the env's oldest observation."""
        return max(0, self.written[env] - self.ring_size)

    def append(
        self,
        env: int,
        observed: list[Any],
        actions: list[Any],
        reward: float,
        terminated: bool,
    ) -> int:
        """Writes the open episode's next observation, or a first one, and returns its slot."""
        slot, values = self._advance(env), observed + actions
        for at, column in enumerate(self.observed + self.actions):
            column[slot] = values[at]
        self.reward[slot] = reward
        self.terminated[slot] = terminated
        return slot

    def append_each(self, envs: list[int], values: list[np.ndarray]) -> list[int]:
        """Does that for several envs, given a batch for each column but the positions."""
        slots = [self._advance(env) for env in envs]
        at = np.array(slots, np.intp)
        for column, batch in zip(self.columns, values):
            column[at] = batch
        return slots

    def _advance(self, env: int) -> int:
        serial, ring_size = self.written[env], self.ring_size
        slot, position = env * ring_size + serial % ring_size, self.open[env] + 1
        self.steps += position > 1
        if serial >= ring_size:  # the step that left the evicted observation goes with it
            self.steps -= self.position.item(env * ring_size + (serial + 1) % ring_size) > 1
        self.position[slot] = self.open[env] = position
        self.written[env] = serial + 1
        return slot

    def append_episode(
        self,
        env: int,
        observed: list[Any],
        actions: list[Any],
        reward: np.ndarray,
        terminated: bool,
    ) -> None:
        """Writes a whole episode. Of one longer than the ring, the end is kept."""
        count = len(reward) + 1
        kept = np.arange(max(0, count - self.ring_size), count)
        touched = self.slot(env, self.written[env] + np.arange(min(count + 1, self.ring_size)))
        self.steps -= self._steps_among(env, touched)
        slots = self.slot(env, self.written[env] + kept)
        for column, values in zip(self.observed, observed):
            column[slots] = values[kept[0] :]
        for column, values in zip([*self.actions, self.reward], [*actions, reward]):
            column[slots[0]] = 0
            column[slots[kept > 0]] = values[max(0, kept[0] - 1) :]
        self.terminated[slots] = (kept == count - 1) & terminated
        self.position[slots] = kept + 1
        self.written[env] += count
        self.open[env] = 0
        self.steps += self._steps_among(env, touched)

    def _steps_among(self, env: int, slots: np.ndarray) -> int:
        return int(((self.position[slots] > 1) & (slots != self.slot(env, self.oldest(env)))).sum())

    def clear(self) -> None:
        """Forgets everything."""
        self.position[:] = 0
        self.written, self.open, self.steps = [0] * self.num_envs, [0] * self.num_envs, 0

    def filled(self, column: np.ndarray) -> np.ndarray:
        """Returns a `[num_envs, slots, ...]` view of the part of a column that has been used."""
        return column.reshape(self.num_envs, self.ring_size, *column.shape[1:])[
            :, : max(self.written)
        ]

    def state(self) -> Saved:
        """Returns views of the contents, for saving."""
        return {
            "share": self.ring_size,
            "written": self.written.copy(),
            "open": self.open.copy(),
            "columns": [self.filled(column) for column in self.columns],
        }

    def restore(self, state: Saved) -> None:
        """Takes over what `state` returned."""
        self.written = [int(state["written"][env]) for env in range(self.num_envs)]
        self.open = [int(state["open"][env]) for env in range(self.num_envs)]
        self.position[:] = 0
        views = [self.filled(column) for column in self.columns]
        for view, saved in zip(views, archive.like(state["columns"], views, "buffer")):
            archive.fill(view, saved, "buffer")
        self.steps = 0
        for env, written in enumerate(self.written):
            # The counters must agree with the positions, or reads would cross episodes.
            oldest = self.oldest(env)
            last = self.position[self.slot(env, written - 1)]
            sound = written >= 0 and self.open[env] in (0, last)
            for start in range(oldest, written, _CHUNK):
                serials = np.arange(start, min(start + _CHUNK + 1, written))
                positions = self.position[self.slot(env, serials)]
                before, after = positions[:-1], positions[1:]
                sound &= bool(positions.all() and ((after == 1) | (after == before + 1)).all())
                self.steps += int(np.count_nonzero(after > 1))
            if not sound:
                raise ValueError(f"the counters of env {env} do not match its steps")


def slot_bytes(*specs: Spec) -> int:
    """Returns the size of a slot that holds one value of each spec."""
    leaves = [leaf for spec in specs for leaf in spec.leaves]
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves) + _STEP_BYTES


def check_fits(capacity: int, bytes_each: float, name: str = "capacity") -> None:
    """Refuses a buffer that would outgrow memory, which NumPy would only find out as it fills."""
    limit = math.inf
    with contextlib.suppress(AttributeError, ValueError):  # Windows has no sysconf
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's allowance
        with contextlib.suppress(OSError, ValueError):
            limit = min(limit, int(Path("/sys/fs/cgroup", file).read_text()))
    if capacity * bytes_each > limit:
        raise TooLargeError(
            f"a buffer with {{name}}={capacity:,} needs {capacity * bytes_each / 1e9:,.1f} GB, but "
            f"this machine has {limit / 1e9:,.1f} GB of memory; lower the {{name}} to well under "
            f"{int(limit / bytes_each):,}, or store smaller observations (uint8, single frames)",
            name,
        )
