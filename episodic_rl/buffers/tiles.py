"""The table of an episodic buffer's drawable tiles: whole episodes, and windows of longer ones."""

import numpy as np

_FIRST, _STEPS, _HANDLE = 1, 2, 4


class Tiles:
    """A queue of tiles for each env, oldest first, in one table.

    Attributes:
        table: `[size, 5]`. For each item: its env; the serial of its first observation, burn-in
            included; its steps to learn from; its steps of burn-in; its handle, or 0 once evicted.
        spans: `[2, num_envs]`. How many tiles each env has ever evicted, and ever added.
    """

    def __init__(self, num_envs: int, share: int) -> None:
        self._each = share  # with rows of one step, nearly every observation starts a tile
        self.size = num_envs * share
        self.table = np.zeros((self.size, 5), np.int64)
        self.spans = np.zeros((2, num_envs), np.int64)
        self._evicted, self._added = self.spans

    @property
    def count(self) -> int:
        """How many tiles are held."""
        return sum(self._added.tolist()) - sum(self._evicted.tolist())

    def add(self, env: int, first: int, steps: int, lead: int) -> int:
        """Appends a tile and returns its item."""
        number = self._added.item(env)
        item = env * self._each + number % self._each
        self.table[item] = env, first, steps, lead, (number + 1) * self.size + item
        self._added[env] = number + 1
        return item

    def lengthen(self, env: int) -> None:
        """Adds one step to the env's newest tile."""
        self.table[env * self._each + (self._added.item(env) - 1) % self._each, _STEPS] += 1

    def evict(self, env: int, oldest: int) -> list[int]:
        """Drops the env's tiles that start before the serial `oldest`, and returns their items."""
        items = []
        for number in range(self._evicted.item(env), self._added.item(env)):
            item = env * self._each + number % self._each
            if self.table.item(item, _FIRST) >= oldest:
                break
            self.table[item, _HANDLE] = 0
            self._evicted[env] = number + 1
            items.append(item)
        return items

    def find(self, handles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the items of the handles that are still held, and flags for which those are."""
        items = handles % self.size
        live = self.table[items, _HANDLE] == handles
        return items[live], live

    def draw(self, rng: np.random.Generator, count: int, replace: bool) -> np.ndarray:
        """Returns `count` items, uniformly."""
        ends = (self._added - self._evicted).cumsum()
        if replace:
            ranks = (rng.random(count) * ends[-1]).astype(np.int64)
        else:
            ranks = rng.choice(ends[-1], count, replace=False)
        env = ends.searchsorted(ranks, side="right")
        return env * self._each + (ranks + (self._added - ends).take(env)) % self._each

    def clear(self) -> None:
        """Drops every tile. Handles go on growing, so old ones stay dead."""
        self.table[:, _HANDLE] = 0
        self._evicted[:] = self._added
