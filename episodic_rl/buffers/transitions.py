"""Single and n-step transitions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from episodic_rl.arrays import Saved
from episodic_rl.buffers.base import Buffer
from episodic_rl.buffers.batches import TransitionBatch
from episodic_rl.errors import checked_fraction, checked_int
from episodic_rl.formats import archive

_MAX_STALE = 4096


class TransitionBuffer(Buffer):
    """Replay of transitions, with each observation stored once.

    Args:
        capacity: How many observations to keep: one a step, and one more an episode.
        observation_space: The space of one observation.
        action_space: The space of one action.
        n_step: Rewards are summed over up to this many steps.
        gamma: The discount in that sum and in `batch.discount`.
        num_envs: How many envs write. Each owns `capacity // num_envs` observations.
        prioritized: Whether to draw in proportion to priority.
        alpha: The exponent that turns an error into a priority.
        extras: Spaces of further values to keep beside each observation, by name.
        seed: Seeds the sampling.
    """

    _reach = 1  # how many observations before its own a step needs

    def __init__(
        self,
        capacity: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        num_envs: int = 1,
        prioritized: bool = False,
        alpha: float = 0.6,
        extras: Mapping[str, spaces.Space] | None = None,
        seed: int | None = None,
    ) -> None:
        self.n_step, self.gamma = checked_int("n_step", n_step, 1), checked_fraction("gamma", gamma)
        super().__init__(
            capacity,
            observation_space,
            action_space,
            num_envs=num_envs,
            prioritized=prioritized,
            alpha=alpha,
            extras=extras,
            seed=seed,
            least_share=self._reach + 1,
            index_bytes=8,
        )
        # A drawable step is known by the slot of its next observation. Its handle there is
        # `lap * size + slot`, where a ring's lap only grows. Any other slot has the handle 0.
        self._handles = np.zeros(self.store.size, np.int64)
        self._first_lap, self._count = 1, 0
        self._distances = tuple(range(1, self._reach + 1))
        self._stale: list[int] = []  # slots whose priority has yet to be brought up to date
        self._discounts = np.array([self.gamma, 0], np.float32)

    def sample(
        self, batch_size: int, *, beta: float = 0.4, replace: bool = True
    ) -> TransitionBatch:
        """Draws transitions, as fresh arrays.

        Args:
            batch_size: How many.
            beta: The exponent of the importance weights, with priorities.
            replace: Whether one transition may appear twice.
        """
        self._check_draw(batch_size, beta, replace)
        store = self.store
        if self._priorities:
            slots = self._priorities.draw(self._rng, batch_size, replace)
            weight = self._priorities.weights(slots, beta)
        else:
            slots = self._uniform(batch_size, replace)
            weight = np.empty(batch_size, np.float32)
            weight.fill(1)
        handles = self._handles.take(slots)
        if self.n_step == 1:
            last, reward = slots, store.reward.take(slots)
            terminated = store.terminated.take(slots)
            discount = self._discounts.take(terminated)
        else:
            ahead = store.shift(slots[:, None], np.arange(min(self.n_step, store.ring_size)))
            following = self._handles.take(ahead)
            taken = np.ones(ahead.shape, bool)
            # A reset has no handle, and past the newest step come older handles.
            np.logical_and.accumulate(following[:, 1:] > following[:, :-1], 1, out=taken[:, 1:])
            steps = taken.sum(axis=1)
            powers = self.gamma ** np.arange(ahead.shape[1] + 1)
            reward = ((store.reward.take(ahead) * taken) @ powers[:-1]).astype(np.float32)
            last = store.shift(slots, steps - 1)
            terminated = store.terminated.take(last)
            discount = (powers[steps] * ~terminated).astype(np.float32)
        earlier, later = self._read_pairs(store.back(slots, 1), last)
        (obs, extras), (next_obs, next_extras) = self.nest(earlier), self.nest(later)
        action = self.action_spec.unflatten(
            [column.take(slots, axis=0) for column in store.actions]
        )
        return TransitionBatch(
            obs,
            action,
            reward,
            next_obs,
            terminated,
            discount,
            weight,
            handles,
            extras,
            next_extras,
        )

    def clear(self) -> None:
        """Forgets every step, open episodes included."""
        self._first_lap += max(self.store.written) // self.store.ring_size + 1
        super().clear()
        self._handles[:] = 0
        self._count = 0

    def _read_pairs(self, first: np.ndarray, last: np.ndarray) -> tuple[list[Any], list[Any]]:
        columns = self.store.observed
        return [c.take(first, axis=0) for c in columns], [c.take(last, axis=0) for c in columns]

    def _uniform(self, count: int, replace: bool) -> np.ndarray:
        if not replace:
            if 4 * count > self._count:
                return self._rng.choice(np.flatnonzero(self._handles), count, replace=False)
            found: dict[int, None] = {}
            while len(found) < count:
                found |= dict.fromkeys(self._uniform(count - len(found), True).tolist())
            return np.array(list(found))
        store = self.store
        used = min(max(store.written), store.ring_size)
        span = used * self.num_envs
        tries = int(count * 1.1 * span / self._count) + 8
        if tries > span:
            return self._rng.choice(np.flatnonzero(self._handles), count)
        while True:  # draw among the used slots, and reject those that hold no step
            slots = (self._rng.random(tries) * span).astype(np.intp)
            if used < store.ring_size:
                slots += slots // used * (store.ring_size - used)
            slots = slots.take(self._handles.take(slots).nonzero()[0])
            if len(slots) >= count:
                return slots[:count]

    def _index(self, env: int, slot: int) -> None:
        store = self.store
        if (written := store.written[env]) > store.ring_size:
            for distance in self._distances:
                lost = env * store.ring_size + (slot + distance) % store.ring_size
                # Is the evicted observation, this far back, in the same episode?
                if self._handles.item(lost) and store.position.item(lost) > distance:
                    self._handles[lost] = 0
                    self._count -= 1
                    if self._priorities:
                        self._stale.append(lost)
        if store.open[env] > 1:
            self._count += 1
            lap = self._first_lap + (written - 1) // store.ring_size
            self._handles[slot] = lap * store.size + slot
            if self._priorities:
                self._stale.append(slot)
                if len(self._stale) > _MAX_STALE:
                    self._drawable()

    def _index_episode(self, env: int, steps: int) -> None:
        store, written = self.store, self.store.written[env]
        oldest = store.oldest(env)
        new = np.arange(max(oldest, written - steps - 1), written)
        serials = np.union1d(new, np.arange(oldest, min(oldest + self._reach, written)))
        slots = store.slot(env, serials)
        before = self._handles[slots]
        handles = (self._first_lap + serials // store.ring_size) * store.size + slots
        needed = np.minimum(store.position[slots] - 1, self._reach)
        handles[(needed == 0) | (serials - needed < oldest)] = 0
        self._handles[slots] = handles
        self._count += int(np.count_nonzero(handles) - np.count_nonzero(before))
        if self._priorities:
            self._stale += slots[handles != before].tolist()
            self._drawable()

    def _drawable(self) -> int:
        if self._stale and self._priorities:
            slots, self._stale = np.array(self._stale), []
            self._priorities.assign(slots, (self._handles[slots] > 0) * self._priorities.largest)
        return self._count

    def _item_errors(self, id: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._drawable()
        slots = id % self.store.size
        live = self._handles.take(slots) == id
        return (slots, errors) if np.count_nonzero(live) == len(id) else (slots[live], errors[live])

    def _arguments(self) -> Saved:
        return {"n_step": self.n_step, "gamma": self.gamma}

    def _index_bytes(self) -> int:
        return self._handles.nbytes

    def state(self) -> Saved:
        handles = self.store.filled(self._handles)
        return super().state() | {"handles": handles, "first_lap": self._first_lap}

    def restore(self, state: Saved) -> None:
        super().restore(state)
        self._handles[:] = 0
        handles = self.store.filled(self._handles)
        archive.fill(handles, state["handles"], "handles")
        self._first_lap, self._count = int(state["first_lap"]), int(np.count_nonzero(handles))
        self._stale = []
