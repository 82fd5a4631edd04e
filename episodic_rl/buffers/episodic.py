"""Fixed-length rows of episodes, for recurrent learners."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from episodic_rl.arrays import Nested, Saved
from episodic_rl.buffers.base import Buffer, Steps
from episodic_rl.buffers.batches import SequenceBatch
from episodic_rl.buffers.carries import CarryRule
from episodic_rl.buffers.rows import FullRows, PatchedRows, Pieces
from episodic_rl.buffers.tiles import TILE_BYTES, Tiles
from episodic_rl.buffers.windows import Slots, closes_episode, draw_windows
from episodic_rl.errors import checked_int
from episodic_rl.formats import archive
from episodic_rl.spaces import Leaf

_MAX_SHARE = 0.9  # of a sequence's priority that is its largest error (Kapturowski et al. 2019)


class EpisodicBuffer(Buffer):
    """Replay of whole episodes, or of windows where an episode is longer than a row.

    Every episode is cut into tiles of `sequence_len` steps, and tiles are drawn uniformly. Each
    step is in exactly one tile, so each is equally likely to be learned from.

    Args:
        capacity: How many observations to keep: one a step, and one more an episode.
        observation_space: The space of one observation.
        action_space: The space of one action.
        sequence_len: How many steps of a row can be learned from.
        burn_in: How many earlier steps come before those, to warm up the memory.
        pack: Whether to fill the rest of a row with further episodes.
        carry_size: The length of the memory vector that `add` takes as `carry=`.
        num_envs: How many envs write. Each owns `capacity // num_envs` observations.
        prioritized: Whether to draw in proportion to priority.
        alpha: The exponent that turns an error into a priority.
        extras: Spaces of further values to keep beside each observation, by name.
        seed: Seeds the sampling.
    """

    def __init__(
        self,
        capacity: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        sequence_len: int,
        burn_in: int = 0,
        pack: bool = False,
        carry_size: int = 0,
        num_envs: int = 1,
        prioritized: bool = False,
        alpha: float = 0.6,
        extras: Mapping[str, spaces.Space] | None = None,
        seed: int | None = None,
    ) -> None:
        self.sequence_len = checked_int("sequence_len", sequence_len, 1)
        self.burn_in = checked_int("burn_in", burn_in, 0)
        self.carry_size = checked_int("carry_size", carry_size, 0)
        self.pack = pack
        super().__init__(
            capacity,
            observation_space,
            action_space,
            num_envs=num_envs,
            prioritized=prioritized,
            alpha=alpha,
            extras=extras,
            seed=seed,
            least_share=self.burn_in + self.sequence_len + 1,
            index_bytes=TILE_BYTES + 4 * self.carry_size / self.sequence_len,
        )
        self._tiles = Tiles(self.num_envs, self.store.ring_size)
        self._waiting = 0  # the handle of a tile left over from packing
        self.carry_spec = Leaf(spaces.Box(-np.inf, np.inf, (self.carry_size,), np.float32), ())
        self._allocate_carries()

    def add(
        self,
        action: Nested,
        next_obs: Nested,
        reward: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        env: int = 0,
        extras: Mapping[str, Nested] | None = None,
        carry: ArrayLike | None = None,
    ) -> None:
        """Copies in one step: the action, then what `env.step` returned for it.

        Args:
            action: An element of `action_space`.
            next_obs: The observation that followed; at an episode's end, the true final one.
            reward: A finite number.
            terminated: Whether the task ended. Nothing is bootstrapped past it.
            truncated: Whether the episode was cut short.
            env: Which env the step came from.
            extras: What to keep beside `next_obs`, if the buffer was built with `extras=`.
            carry: `[carry_size]`. The actor's memory after it chose `action`, before it sees
                `next_obs`. It is kept only where a window may start. Left out, it is zero.
        """
        step = self.check_step(action, next_obs, reward, terminated, truncated, env, extras)
        if carry is not None:
            carry = self.carry_spec.check(carry, "carry (see carry_size)", False)
        self.write_step(*step, carry)

    def sample(self, batch_size: int, *, beta: float = 0.4, replace: bool = True) -> SequenceBatch:
        """Draws rows, as fresh arrays that always have the same shape.

        Args:
            batch_size: How many rows.
            beta: The exponent of the importance weights, with priorities.
            replace: Whether one episode or window may appear twice.
        """
        self._check_draw(batch_size, beta, replace)
        store, tiles, burn_in = self.store, self._tiles, self.burn_in
        if self.pack:
            items, row, column = self._pack(batch_size, replace)
        else:
            items, row, column = self._draw(batch_size, replace), np.arange(batch_size), 0
        rows = self._rows(items, row, column, batch_size)
        is_first, mask = rows.flags(store.position)
        if burn_in:
            mask[:, :burn_in] = False

        # A tile's handle and weight reach from its first column to that of the next tile.
        spans: Any = mask.shape[1]
        leading = items
        if len(items) > batch_size:
            begins = row * spans + np.where(column > 0, burn_in + column, 0)
            spans, leading = np.append(begins[1:], mask.size) - begins, items[column == 0]
        handles = tiles.handles(items).repeat(spans).reshape(mask.shape)
        if np.count_nonzero(mask) < mask.size:
            handles[~mask] = 0
        if self._priorities:
            weight = self._priorities.weights(items, beta).repeat(spans).reshape(mask.shape)
        else:
            weight = np.empty(mask.shape, np.float32)
            weight.fill(1)

        carry = self._carries_before(leading)
        prev_action, action = zip(*map(rows.read_steps, store.actions))
        prev_reward, reward = rows.read_steps(store.reward)
        _, terminated = rows.read_steps(store.terminated)
        truncated = np.zeros_like(terminated)
        truncated[row, burn_in + column + tiles.steps.take(items) - 1] = self._truncated(items)
        obs, extras = self.nest([rows.read(column) for column in store.observed])
        return SequenceBatch(
            obs=obs,
            action=self.action_spec.unflatten(action),
            reward=reward,
            terminated=terminated,
            mask=mask,
            is_first=is_first,
            prev_action=self.action_spec.unflatten(prev_action),
            prev_reward=prev_reward,
            carry=carry,
            weight=weight,
            id=handles,
            extras=extras,
            truncated=truncated,
        )

    def slots(self, at: np.ndarray) -> Slots:
        """Returns what the store holds at these indices, if an action is one array."""
        store = self.store
        obs, extras = self.nest([column[at] for column in store.observed])
        scalars = (store.actions[0], store.reward, store.terminated, store.position)
        return Slots(self.obs_spec.flatten(obs), extras, *(column[at] for column in scalars))

    def windows(self, rows: int, steps: int) -> SequenceBatch:
        """Draws short windows from anywhere, with weights that make every step count alike."""
        store, uniform = self.store, self._rng.random((3, rows))
        written = np.array(store.written)
        return draw_windows(self.slots, store.reward, store.position, written, uniform, steps)

    def clear(self) -> None:
        """Forgets every step, open episodes included."""
        super().clear()
        self._tiles.clear()

    def _rows(self, items: np.ndarray, row: Any, column: Any, count: int) -> FullRows | PatchedRows:
        """Returns a reader of `count` rows, with each tile at its row and column."""
        store, tiles, width = self.store, self._tiles, self.burn_in + self.sequence_len
        slots = offsets = tiles.first.take(items) % store.ring_size
        if self.num_envs > 1:
            slots = offsets + items // store.ring_size * store.ring_size
        steps, lead = tiles.steps.take(items), tiles.lead.take(items)
        # For a few dozen numbers, Python's min and max are quicker than NumPy's.
        full = min(steps.tolist()) + min(lead.tolist()) == width
        if full and max(offsets.tolist()) + width < store.ring_size:
            return FullRows(slots, width + 1)
        pieces = Pieces(row, self.burn_in + column - lead, slots, lead + steps + 1)
        return PatchedRows(store, pieces, count, width + 1)

    def _truncated(self, items: np.ndarray) -> np.ndarray:
        """Returns whether each tile's last step was its episode's, and did not terminate it."""
        store, tiles, env = self.store, self._tiles, items // self.store.ring_size
        last = tiles.first.take(items) + tiles.lead.take(items) + tiles.steps.take(items)
        heads = np.array(store.written), np.array(store.open, bool)
        closes = closes_episode(store.position, *heads, env, last)
        return closes & ~store.terminated.take(store.slot(env, last))

    def _carries_before(self, items: np.ndarray) -> np.ndarray:
        """Returns the carry of each tile: zero, unless it starts in mid-episode."""
        if not self.carry_size:
            return np.zeros((len(items), 0), np.float32)
        env, first = items // self.store.ring_size, self._tiles.first.take(items)
        inner = self.store.position.take(self.store.slot(env, first)) > 1
        return np.where(
            inner[:, None], self.carries[self.carry_rule.slot(env, first)], np.float32(0)
        )

    def _draw(self, count: int, replace: bool) -> np.ndarray:
        if self._priorities:
            return self._priorities.draw(self._rng, count, replace)
        return self._tiles.draw(self._rng, count, replace)

    def _pack(self, rows: int, replace: bool) -> np.ndarray:
        """Returns the item, row and column of each piece, filling the rows in the order drawn.

        A tile that does not fit opens the next row, even of the next batch. Dropping it, or
        looking for one that fits, would favour short episodes.
        """
        placed: list[tuple[int, int, int]] = []
        row = column = 0
        tiles = self._tiles
        spare = tiles.count  # without replacement, each row still needs a tile of its own
        for item in self._stream(rows, replace):
            steps = tiles.steps.item(item)
            fits = column + steps <= self.sequence_len and (replace or spare >= rows - row)
            if column and not (fits and self._opens(item)):
                row, column = row + 1, 0
            if row == rows:
                self._waiting = int(tiles.handles(item))
                break
            placed.append((item, row, column))
            column, spare = column + steps + 1, spare - 1
        return np.array(placed).T

    def _opens(self, item: int) -> bool:
        """Whether a tile holds its episode's first step, so that it can follow a seam."""
        store, tiles = self.store, self._tiles
        slot = store.slot(item // store.ring_size, tiles.first.item(item))
        return not tiles.lead.item(item) and store.position.item(slot) == 1

    def _stream(self, rows: int, replace: bool) -> Iterator[int]:
        waiting = self._tiles.find(np.array([self._waiting]))[0].tolist() if self._waiting else []
        self._waiting = 0
        yield from waiting
        while replace:
            yield from self._draw(2 * rows, True).tolist()
        most = min(self._tiles.count, rows * (self.sequence_len + 1) // 2 + 2)
        yield from (item for item in self._draw(most, False).tolist() if item not in waiting)

    def _allocate_carries(self) -> None:
        self.carry_rule = rule = CarryRule(self.store.ring_size, self.sequence_len, self.burn_in)
        self.carries = np.zeros((self.num_envs * rule.per_env, self.carry_size), np.float32)

    def shorten(self, sequence_len: int) -> None:
        """Shrinks the rows. Every episode so far, open ones too, must be no longer than them."""
        if sequence_len == self.sequence_len:
            return
        self.sequence_len = sequence_len
        self._allocate_carries()
        for env, position in enumerate(self.store.open):
            if position - 1 == sequence_len:
                self._add_tile(env, self.store.written[env] - position, 0, sequence_len)

    def write_step(
        self,
        env: int,
        observed: list[Any],
        actions: list[Any],
        reward: float,
        terminated: bool,
        truncated: bool,
        carry: ArrayLike | None = None,
    ) -> None:
        store = self.store
        goes_on = not (terminated or truncated)
        if self.carry_size and goes_on and self.carry_rule.keeps(store.open[env]):
            self.carries[self.carry_rule.slot(env, store.written[env])] = (
                0 if carry is None else carry
            )
        super().write_step(env, observed, actions, reward, terminated, truncated)

    def write_steps(self, steps: Steps) -> None:
        if self.carry_size:
            store, rule = self.store, self.carry_rule
            kept = rule.keeps(np.array(store.open)[steps.envs]) & ~steps.ends
            for row, env in zip(np.flatnonzero(kept).tolist(), steps.envs[kept].tolist()):
                carry = 0 if steps.carry is None else steps.carry[row]
                self.carries[rule.slot(env, store.written[env])] = carry
        super().write_steps(steps)

    def _index(self, env: int, slot: int) -> None:
        steps, length = self.store.open[env] - 1, self.sequence_len
        if steps < length:
            return
        origin = self.store.written[env] - 1 - steps
        if steps == length:
            self._add_tile(env, origin, 0, length)
        elif (steps - 1) % length == 0:
            self._add_tile(env, origin, steps - 1, 1)
        else:
            self._tiles.lengthen(env)

    def _close(self, env: int) -> None:
        if 0 < (steps := self.store.open[env] - 1) < self.sequence_len:
            self._add_tile(env, self.store.written[env] - 1 - steps, 0, steps)
        super()._close(env)

    def _index_episode(self, env: int, steps: int) -> None:
        origin = self.store.written[env] - 1 - steps
        for offset in range(0, steps, self.sequence_len):
            first = origin + max(0, offset - self.burn_in)
            if first >= self.store.oldest(env):
                self._add_tile(env, origin, offset, min(self.sequence_len, steps - offset))
                if first > origin:
                    self.carries[self.carry_rule.slot(env, first)] = 0

    def _add_tile(self, env: int, origin: int, offset: int, steps: int) -> None:
        """Adds the tile `offset` steps into the episode whose first serial is `origin`."""
        self._evict(env)
        lead = min(offset, self.burn_in)
        item = self._tiles.add(env, origin + offset - lead, steps, lead)
        if self._priorities:
            self._priorities.assign(np.array([item]), self._priorities.largest)

    def _evict(self, env: int) -> None:
        if (items := self._tiles.evict(env, self.store.oldest(env))) and self._priorities:
            self._priorities.assign(np.array(items), 0)

    def _drawable(self) -> int:
        for env in range(self.num_envs):
            self._evict(env)
        return self._tiles.count

    def _item_errors(self, id: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._drawable()
        handles, owner, steps = np.unique(id, return_inverse=True, return_counts=True)
        largest = np.zeros(len(handles))
        np.maximum.at(largest, owner, errors)
        mixed = _MAX_SHARE * largest + (1 - _MAX_SHARE) * np.bincount(owner, errors) / steps
        items, live = self._tiles.find(handles)
        return items, mixed[live]

    def _arguments(self) -> Saved:
        own = ("sequence_len", "burn_in", "pack", "carry_size")
        return {name: getattr(self, name) for name in own}

    def _index_bytes(self) -> int:
        return self._tiles.size * TILE_BYTES + self.carries.nbytes

    def state(self) -> Saved:
        state = super().state()  # first, since it evicts
        used = np.flatnonzero(self.carries.any(axis=1))
        carries = {"slots": used, "values": self.carries[used]}
        own = {"tiles": self._tiles.state(), "waiting": self._waiting, "carries": carries}
        return state | own

    def restore(self, state: Saved) -> None:
        super().restore(state)
        self._tiles.restore(state["tiles"])
        self._waiting = int(state["waiting"])
        slots, values = state["carries"]["slots"], state["carries"]["values"]
        like = np.broadcast_to(self.carries[0], (len(slots), self.carry_size))
        self.carries[slots] = archive.like(values, like, "carries")
