"""`EpisodicBuffer`'s uniform, packed sampling as pure functions, for use inside a jitted call.

The slots are laid out as in the host's store. What is drawable is worked out from their positions
at each draw, so there is no table to keep in step.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from episodic_rl.algorithms.protocol import by_update
from episodic_rl.buffers import SequenceBatch
from episodic_rl.buffers.carries import CarryRule
from episodic_rl.buffers.windows import Slots, batch_of, closes_episode, draw_windows
from episodic_rl.learners.sizing import Draw


class ReplayState(NamedTuple):
    """The contents of a `DeviceReplay`.

    Attributes:
        slots: `[num_envs * ring_size, ...]`.
        carries: The stored carries, indexed by `CarryRule.slot`.
        written: `[num_envs]`. How many observations each env has ever written.
        open: `[num_envs]`. Whether each env's newest episode is still going on.
        waiting: `[rows, 2]`. The env and serial of the tile that did not fit each row last time.
    """

    slots: Slots
    carries: Array
    written: Array
    open: Array
    waiting: Array


@dataclasses.dataclass(frozen=True)
class DeviceReplay:
    """The fixed sizes of a replay. `rows` is how many are drawn at a time."""

    num_envs: int
    ring_size: int
    sequence_len: int
    burn_in: int
    carry_size: int
    rows: int

    @property
    def carry_rule(self) -> CarryRule:
        """Which carries are kept, and where."""
        return CarryRule(self.ring_size, self.sequence_len, self.burn_in)

    def empty(self, like: Slots) -> ReplayState:
        """Returns an empty replay for slots like these `[any, ...]` ones."""
        size = self.num_envs * self.ring_size
        return ReplayState(
            jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), like),
            jnp.zeros((self.num_envs * self.carry_rule.per_env, self.carry_size), jnp.float32),
            jnp.zeros(self.num_envs, jnp.int32),
            jnp.zeros(self.num_envs, bool),
            jnp.full((self.rows, 2), -1, jnp.int32),
        )

    def append(self, state: ReplayState, new: Slots, carry: Array, chosen: Array) -> ReplayState:
        """Writes one observation for each chosen env, and its carry if a window may start there."""
        env, nowhere = jnp.arange(self.num_envs), jnp.iinfo(jnp.int32).max
        at = jnp.where(chosen, env * self.ring_size + state.written % self.ring_size, nowhere)
        slots = jax.tree.map(lambda c, x: c.at[at].set(x, mode="drop"), state.slots, new)
        starts = self.carry_rule.keeps(new.position - 1)
        at = jnp.where(chosen & starts, self.carry_rule.slot(env, state.written), nowhere)
        carries = state.carries.at[at].set(carry[:, : self.carry_size], mode="drop")
        return state._replace(slots=slots, carries=carries, written=state.written + chosen)

    def sample(self, state: ReplayState, key: Array) -> tuple[ReplayState, SequenceBatch]:
        """Draws `rows` rows. If nothing is drawable, they are wholly masked."""
        oldest = jnp.maximum(state.written - self.ring_size, 0)
        steps, offset = self._tiles(state, oldest)
        ranks = jnp.cumsum(steps > 0)
        items = jnp.arange(len(steps))
        table = items.at[jnp.where(steps > 0, ranks - 1, len(steps))].set(items, mode="drop")
        width = self.burn_in + self.sequence_len + 1

        def fill(waiting: Array, uniform: Array) -> tuple[Array, Array]:
            """Packs one row, and returns the item in each of its columns, or -1."""
            drawn = table[jnp.minimum(uniform * ranks[-1], ranks[-1] - 1).astype(jnp.int32)]
            env, serial = waiting
            left_over = env * self.ring_size + serial - oldest[env]
            held = (serial >= oldest[env]) & (steps[left_over] > 0)
            item = drawn.at[0].set(jnp.where(held, left_over, drawn[0]))

            # Tiles are placed end to end, up to the first that does not fit.
            length = steps[item]
            column = jnp.cumsum(length + 1) - length - 1
            room = (offset[item] == 0) & (column + length <= self.sequence_len)
            placed = jnp.argmin((length > 0) & ((column == 0) | room))
            marks = jnp.where(jnp.arange(len(item)) < placed, self.burn_in + column, width)
            owner = jnp.cumsum(jnp.zeros(width, jnp.int32).at[marks[1:]].set(1, mode="drop"))
            ahead = jnp.arange(width) - self.burn_in - column[owner]
            lead = jnp.minimum(offset[item[owner]], self.burn_in)
            inside = (placed > 0) & (ahead >= -lead) & (ahead <= length[owner])
            env, age = jnp.divmod(item[placed], self.ring_size)
            waiting = jnp.stack([env, oldest[env] + age]).astype(jnp.int32)
            return jnp.where(inside, item[owner] + ahead, -1), waiting

        uniform = jax.random.uniform(key, (self.rows, self.sequence_len // 2 + 3), jnp.float32)
        source, waiting = jax.vmap(fill)(state.waiting, uniform)
        return state._replace(waiting=waiting), self._read(state, oldest, source)

    def windows(self, state: ReplayState, key: Array, rows: int, steps: int) -> SequenceBatch:
        """Draws short windows from anywhere."""

        def read(at: Array) -> Slots:
            return jax.tree.map(lambda column: column[at], state.slots)

        uniform = jax.random.uniform(key, (3, rows), jnp.float32)
        slots = state.slots
        return draw_windows(read, slots.reward, slots.position, state.written, uniform, steps, jnp)

    def draw(
        self, state: ReplayState, key: Array, draw: Draw
    ) -> tuple[ReplayState, SequenceBatch, SequenceBatch | None]:
        """Returns a round's batches and any windows, by update."""
        state, batch = self.sample(state, key)
        windows = None
        if rows := draw.window_updates * draw.window_rows:
            windows = self.windows(state, jax.random.fold_in(key, 1), rows, draw.window_steps)
            windows = by_update(windows, draw.window_updates)
        return state, by_update(batch, draw.updates), windows

    def _tiles(self, state: ReplayState, oldest: Array) -> tuple[Array, Array]:
        """Describes the tile that starts at each item. Items run by env, then oldest first.

        Returns:
            Its steps, or 0 if no drawable tile starts there; and how far into its episode it is.
        """
        age = jnp.arange(self.ring_size)[None]
        serial = oldest[:, None] + age
        rings = state.slots.position.reshape(self.num_envs, self.ring_size)
        position = jnp.take_along_axis(rings, serial % self.ring_size, axis=1)
        offset = jnp.where(serial < state.written[:, None], position, 0) - 1
        is_last = jnp.pad(offset[:, 1:] <= 0, ((0, 0), (0, 1)), constant_values=True)
        left = jax.lax.cummin(jnp.where(is_last, age, self.ring_size), axis=1, reverse=True) - age
        growing = state.open[:, None] & (serial + left == state.written[:, None] - 1)
        drawable = (offset >= 0) & (offset % self.sequence_len == 0)
        drawable &= jnp.minimum(offset, self.burn_in) <= age
        drawable &= ~growing | (offset + left >= self.sequence_len)
        return jnp.where(drawable, jnp.minimum(left, self.sequence_len), 0).ravel(), offset.ravel()

    def _read(self, state: ReplayState, oldest: Array, source: Array) -> SequenceBatch:
        env = jnp.maximum(source, 0) // self.ring_size
        serial = oldest[env] + source % self.ring_size
        at = jnp.where(
            source >= 0,
            env * self.ring_size + serial % self.ring_size,
            self.num_envs * self.ring_size,
        )
        rows = jax.tree.map(lambda c: c.at[at].get(mode="fill", fill_value=0), state.slots)
        mask = (rows.position[:, 1:] > 1).at[:, : self.burn_in].set(False)
        carry = state.carries[self.carry_rule.slot(env[:, 0], serial[:, 0])]
        batch = batch_of(rows, mask, jnp.where(rows.position[:, :1] > 1, carry, 0), jnp)
        closes = closes_episode(state.slots.position, state.written, state.open, env, serial)
        return batch._replace(truncated=mask & closes[:, 1:] & ~batch.terminated)
