"""Copying pieces of episodes out of the store into fixed-length rows."""

from typing import NamedTuple

import numpy as np

from episodic_rl.buffers.store import Store


class Pieces(NamedTuple):
    """Runs of consecutive observations, and where each goes. Every field is `[pieces]`."""

    row: np.ndarray
    column: np.ndarray
    slot: np.ndarray
    count: np.ndarray


class Rows:
    """Reads any column of the store as `[rows, width, ...]`, with zeros between the pieces."""

    def __init__(self, store: Store, pieces: Pieces, rows: int, width: int) -> None:
        self._width = width
        room = store.share - pieces.slot % store.share  # before the ring wraps
        # Rows that are one unbroken run come out in a single gather. The rest are patched up.
        whole = np.minimum(pieces.count, room) == width
        self._copies: list[tuple[tuple[int, slice], slice]] = []
        self._patched: np.ndarray | None = None
        self._starts = pieces.slot
        if whole.all():
            return
        self._starts = np.zeros(rows, np.intp)
        self._starts[pieces.row[whole]] = pieces.slot[whole]
        self._patched = np.unique(pieces.row[~whole])
        for row, at, slot, count, fits in np.stack([*pieces, room], axis=1)[~whole].tolist():
            head = min(count, fits)
            self._copies.append(((row, slice(at, at + head)), slice(slot, slot + head)))
            if head < count:
                slot += fits - store.share
                rest = slice(slot, slot + count - head)
                self._copies.append(((row, slice(at + head, at + count)), rest))

    def read(self, column: np.ndarray) -> np.ndarray:
        """Returns a fresh array."""
        if self._patched is not None and len(self._patched) == len(self._starts):
            rows = np.zeros((len(self._starts), self._width, *column.shape[1:]), column.dtype)
        else:
            shape = (len(column) - self._width + 1, self._width, *column.shape[1:])
            windows = np.ndarray(
                shape, column.dtype, column, 0, column.strides[:1] + column.strides
            )
            rows = windows[self._starts]
            if self._patched is not None:
                rows[self._patched] = 0
        for target, source in self._copies:
            rows[target] = column[source]
        return rows
