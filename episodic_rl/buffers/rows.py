"""Copying pieces of episodes out of the store into fixed-length rows."""

from typing import Any, NamedTuple

import numpy as np

from episodic_rl.buffers.store import Store


class Pieces(NamedTuple):
    """Runs of consecutive observations, and where each goes. Every field is `[pieces]`."""

    row: np.ndarray
    column: np.ndarray
    slot: np.ndarray
    length: np.ndarray


class FullRows:
    """Reads rows that are each one unbroken run of `width` slots, in a single gather."""

    def __init__(self, starts: np.ndarray, width: int) -> None:
        self._starts, self._width = starts, width

    def read(self, column: np.ndarray, skip: int = 0) -> np.ndarray:
        """Returns a column of the store as a fresh `[rows, width - skip, ...]`."""
        shape = (len(column) - self._width + 1, self._width - skip) + column.shape[1:]
        strides = column.strides
        windows = np.ndarray(shape, column.dtype, column, skip * strides[0], strides[:1] + strides)
        return windows[self._starts]

    def read_steps(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what led to each row's first observation, and what led to the others."""
        return column.take(self._starts, axis=0), self.read(column, 1)

    def flags(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns which observations open an episode, and which steps are real."""
        is_first = np.zeros((len(self._starts), self._width), bool)
        is_first[:, 0] = position.take(self._starts) == 1
        real = np.empty((len(self._starts), self._width - 1), bool)
        real.fill(True)
        return is_first, real


class PatchedRows:
    """Like `FullRows` for any pieces, with zeros between them. Full rows still share a gather."""

    def __init__(self, store: Store, pieces: Pieces, rows: int, width: int) -> None:
        self._shape = rows, width
        room = store.ring_size - pieces.slot % store.ring_size  # before the ring wraps
        full = np.minimum(pieces.length, room) == width
        self._patched = np.bincount(pieces.row[~full]).nonzero()[0]
        self._full = None
        if len(self._patched) < rows:
            starts = np.zeros(rows, np.intp)
            starts[pieces.row[full]] = pieces.slot[full]
            self._full = FullRows(starts, width)
        self._copies: list[tuple[Any, slice]] = []
        for row, at, slot, count, fits in np.array([*pieces, room]).T[~full].tolist():
            head = min(count, fits)
            self._copies.append(((row, slice(at, at + head)), slice(slot, slot + head)))
            if head < count:
                slot += fits - store.ring_size
                rest = slice(slot, slot + count - head)
                self._copies.append(((row, slice(at + head, at + count)), rest))

    def read(self, column: np.ndarray) -> np.ndarray:
        """Returns a column of the store as a fresh `[rows, width, ...]`."""
        if self._full:
            rows = self._full.read(column)
            rows[self._patched] = 0
        else:
            rows = np.zeros(self._shape + column.shape[1:], column.dtype)
        for target, source in self._copies:
            rows[target] = column[source]
        return rows

    def read_steps(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what led to each row's first observation, and what led to the others."""
        rows = self.read(column)
        return rows[:, 0].copy(), rows[:, 1:].copy()

    def flags(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns which observations open an episode, and which steps are real."""
        rows = self.read(position)
        return rows == 1, rows[:, 1:] > 1
