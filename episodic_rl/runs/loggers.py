"""Where rows of metrics can go."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from episodic_rl.errors import require
from episodic_rl.formats.archive import PathLike

_PLAIN_SECONDS = 5


def say(text: str) -> None:
    """Prints a line, if anybody is still reading."""
    with _despite_a_lost_reader():
        print(text, flush=True)


@contextlib.contextmanager
def _despite_a_lost_reader() -> Iterator[None]:
    try:
        yield
    except OSError:  # what is still buffered would fail again at exit, so it goes nowhere
        with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


class Logger(Protocol):
    """Anything with this method can be passed in `train(loggers=[...])`."""

    def log(self, row: Mapping[str, float]) -> None:
        """Takes one row of metrics. A value is NaN if there was none since the last row."""


class TensorBoard:
    """Writes metrics as TensorBoard events. Those after `steps` from an earlier try are hidden."""

    def __init__(self, folder: PathLike, steps: int) -> None:
        writer = require("tensorboardX", "tensorboard").SummaryWriter
        self._writer = writer(str(folder), purge_step=steps + 1)

    def log(self, row: Mapping[str, float]) -> None:
        for name, value in row.items():
            if name != "steps" and not math.isnan(value):
                self._writer.add_scalar(name, value, int(row["steps"]))

    def close(self) -> None:
        self._writer.close()


class Progress:
    """A live bar in a terminal or a notebook, and a plain line now and then anywhere else."""

    def __init__(self, steps: int, total: int) -> None:
        self._first, self._total, self._return = steps, total, math.nan
        self._began = self._printed = time.monotonic()
        self._bar: Any = None
        if sys.stdout.isatty() or "ipykernel" in sys.modules:
            from rich import progress

            text = progress.TextColumn("{task.description}")
            self._bar = progress.Progress(progress.BarColumn(24), text, auto_refresh=False)
            self._task = self._bar.add_task("starting", total=total, completed=steps)
            self._bar.start()

    def log(self, row: Mapping[str, float]) -> None:
        now, steps = time.monotonic(), int(row["steps"])
        if not math.isnan(row["return"]):
            self._return = row["return"]
        rate = max(1, steps - self._first) / max(now - self._began, 1e-9)
        minutes, seconds = divmod(round(max(0, self._total - steps) / rate), 60)
        recent = "-" if math.isnan(self._return) else f"{self._return:.4g}"
        line = (
            f"{steps:,}/{self._total:,} steps | {rate:,.0f} steps/s | return {recent} | "
            f"{minutes}:{seconds:02} left"
        )
        if self._bar:
            with _despite_a_lost_reader():
                self._bar.update(self._task, completed=steps, description=line, refresh=True)
        elif now - self._printed >= _PLAIN_SECONDS or steps >= self._total:
            self._printed = now
            say(line)

    def close(self) -> None:
        if self._bar:
            with _despite_a_lost_reader():
                self._bar.stop()
