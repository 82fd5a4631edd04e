"""The table of an episodic buffer's drawable tiles: whole episodes, and windows of longer ones."""

from typing import Any

import numpy as np

from episodic_rl.arrays import Saved
from episodic_rl.formats import archive

TILE_BYTES = 24


class Tiles:
    """A queue of tiles for each env, oldest first. A tile's place in the table is its item.

    Attributes:
        first: The serial of the tile's first observation, burn-in included.
        steps: Its steps to learn from.
        lead: Its steps of burn-in.
        count: How many tiles are held.
    """

    def __init__(self, num_envs: int, ring_size: int) -> None:
        self.ring_size = ring_size  # with rows of one step, nearly every observation starts a tile
        self.size = num_envs * ring_size
        self.first = np.zeros(self.size, np.int64)
        self.steps = np.zeros(self.size, np.int32)
        self.lead = np.zeros(self.size, np.int32)
        self._handles = np.zeros(self.size, np.int64)  # `lap * size + item`; 0 once evicted
        self._evicted, self._added = [0] * num_envs, [0] * num_envs
        self.count = 0

    def add(self, env: int, first: int, steps: int, lead: int) -> int:
        """Appends a tile and returns its item."""
        number = self._added[env]
        item = self._item(env, number)
        self.first[item], self.steps[item], self.lead[item] = first, steps, lead
        self._handles[item] = (number // self.ring_size + 1) * self.size + item
        self._added[env] += 1
        self.count += 1
        return item

    def lengthen(self, env: int) -> None:
        """Adds one step to the env's newest tile."""
        self.steps[self._item(env, self._added[env] - 1)] += 1

    def evict(self, env: int, oldest: int) -> list[int]:
        """Drops the env's tiles that start before the serial `oldest`, and returns their items."""
        items = []
        for number in range(self._evicted[env], self._added[env]):
            item = self._item(env, number)
            if self.first.item(item) >= oldest:
                break
            self._handles[item] = 0
            self._evicted[env] += 1
            self.count -= 1
            items.append(item)
        return items

    def handles(self, items: Any) -> Any:
        """Returns numbers for tiles that, unlike their items, are never used again."""
        return self._handles.take(items)

    def find(self, handles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the items of the handles that are still held, and flags for which those are."""
        items = handles % self.size
        live = self._handles.take(items) == handles
        return items[live], live

    def draw(self, rng: np.random.Generator, count: int, replace: bool) -> np.ndarray:
        """Returns `count` items, uniformly."""
        if replace:
            ranks = (rng.random(count) * self.count).astype(np.int64)
        else:
            ranks = rng.choice(self.count, count, replace=False)
        return self._ranked(ranks)

    def clear(self) -> None:
        """Drops every tile. Handles go on growing, so old ones stay dead."""
        self._handles[self._ranked(np.arange(self.count))] = 0
        self._evicted, self.count = self._added.copy(), 0

    def state(self) -> Saved:
        """Returns the tiles that are held, for saving."""
        items = self._ranked(np.arange(self.count))
        columns = [column[items] for column in self._columns()]
        return {"evicted": self._evicted.copy(), "added": self._added.copy(), "columns": columns}

    def restore(self, state: Saved) -> None:
        """Takes over what `state` returned."""
        self.clear()
        envs = range(len(self._added))
        self._evicted = [int(state["evicted"][env]) for env in envs]
        self._added = [int(state["added"][env]) for env in envs]
        self.count = sum(self._added) - sum(self._evicted)
        expected = [np.broadcast_to(column[0], self.count) for column in self._columns()]
        saved = archive.like(state["columns"], expected, "tiles")
        items = self._ranked(np.arange(self.count))
        for column, values in zip(self._columns(), saved):
            column[items] = values

    def _columns(self) -> list[np.ndarray]:
        return [self.first, self.steps, self.lead, self._handles]

    def _item(self, env: int | np.ndarray, number: int | np.ndarray) -> Any:
        return env * self.ring_size + number % self.ring_size

    def _ranked(self, ranks: np.ndarray) -> np.ndarray:
        """Returns the items at these places among the held tiles, env after env."""
        if len(self._added) == 1:
            return (ranks + self._evicted[0]) % self.ring_size
        added = np.array(self._added)
        ends = (added - self._evicted).cumsum()
        env = ends.searchsorted(ranks, side="right")
        return self._item(env, ranks + (added - ends).take(env))
