"""A run's folder: its settings, metrics, checkpoint and best policy."""

import contextlib
import csv
import importlib.metadata
import io
import json
import math
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

import episodic_rl
from episodic_rl.arrays import Saved
from episodic_rl.errors import notify
from episodic_rl.formats import archive
from episodic_rl.formats.columns import COLUMNS

CONFIG, METRICS, BEST = "config.json", "metrics.csv", "best.erl"
CHECKPOINT, POLICY = archive.CHECKPOINT, archive.POLICY
SEEDS = "seeds.erl"  # the checkpoint of all that run's seeds, in the first one's folder


class RunFolder:
    """Holds a folder's lock while a run writes to it.

    Args:
        path: The folder. It is made if it does not exist.
        summary: What goes into `config.json`. Its `run_id` tells this run from any other.
        steps: Where the agent is. Later rows of metrics come from work that was lost, and go.
        updates: Likewise, for rows that were written offline.
    """

    def __init__(
        self, path: archive.PathLike, summary: Saved, steps: int, updates: float = math.inf
    ) -> None:
        self.path = archive.as_path(path)
        _check_not_nested(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            _lock(stack.enter_context(open(self.path / ".lock", "a")), self.path)
            self._check_owner(summary["run_id"], steps, updates)
            rows = [row for row in _rows(self.path) if float(row["steps"]) <= steps]
            rows = [
                row
                for row in rows
                if float(row["steps"]) < steps or float(row.get("updates") or 0) <= updates
            ]
            for name in (CONFIG, METRICS, CHECKPOINT, BEST):
                archive.remove_partial(self.path / name)
            with archive.replacing(self.path / CONFIG) as file:
                file.write(json.dumps({**summary, "versions": _versions()}, indent=2).encode())
            self._write(rows, COLUMNS)
            stack.callback(lambda: self._metrics.close())
            self.close = stack.pop_all().close

    def log(self, row: Mapping[str, float]) -> None:
        """Appends a row to `metrics.csv`. A new name adds a column, empty in the earlier rows."""
        if not set(row) <= set(self._writer.fieldnames):
            self._metrics.close()
            self._write(_rows(self.path), (*self._writer.fieldnames, *row))
        self._writer.writerow(
            {
                k: "" if math.isnan(v) else v if type(v) is int else f"{v:.7g}"
                for k, v in row.items()
            }
        )

    def _write(self, rows: list[dict[str, str]], columns: Sequence[str]) -> None:
        """Replaces `metrics.csv`, keeping every column that it has, and opens it for more rows."""
        names = list(dict.fromkeys([*columns, *(rows[0] if rows else ())]))
        writer = csv.DictWriter(text := io.StringIO(), names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        with archive.replacing(self.path / METRICS) as file:
            file.write(text.getvalue().encode())
        self._metrics = open(self.path / METRICS, "a", buffering=1, encoding="utf-8")  # noqa: SIM115
        self._writer = csv.DictWriter(self._metrics, names, lineterminator="\n")

    def sync(self) -> None:
        """Returns once every row of metrics is on disk."""
        os.fsync(self._metrics.fileno())

    def checkpoint(self, state: Saved) -> None:
        """Replaces the checkpoint, once every row of metrics before it is on disk."""
        self.sync()
        archive.write(self.path / CHECKPOINT, state)

    def _check_owner(self, run_id: str, steps: int, updates: float) -> None:
        if (self.path / CHECKPOINT).exists():
            with archive.reading(self.path / CHECKPOINT, "progress") as saved:
                owner, reached = saved["progress"]["run_id"], saved["progress"]["steps"]
                made = saved["progress"]["updates"]
            if owner == run_id and (reached, made) > (steps, updates):
                raise FileExistsError(
                    f"{self.path} has reached step {reached:,} and update {made:,}, but this "
                    f"agent is at {steps:,} and {updates:,}; "
                    "load the agent from that folder, or choose another run_dir"
                )
            foreign = owner != run_id and reached + made > 0
        else:  # a run that was killed before its first checkpoint has nothing to lose
            foreign = (self.path / BEST).exists() or bool(_rows(self.path))
            if (self.path / CONFIG).exists():
                text = (self.path / CONFIG).read_bytes()
                foreign = run_id.encode() not in text and (foreign or b'"run_id"' not in text)
        if foreign:
            raise FileExistsError(
                f"{self.path} already holds another run; resume it (episodic-rl resume "
                f"{self.path}, or load it and train), choose another run_dir, or delete it"
            )


def seed_folders(path: archive.PathLike, *holding: str) -> list[Path]:
    """Returns `path` if it has one of the files named, and otherwise its subfolders that have."""
    path = archive.as_path(path)
    for pattern in ("{}", "*/{}"):
        if found := {file.parent for name in holding for file in path.glob(pattern.format(name))}:
            return sorted(found)
    reason = f"has no {holding[0]}" if path.exists() else "does not exist"
    raise FileNotFoundError(f"{path} {reason}; give a run folder, or a folder of runs")


def read_metrics(folder: archive.PathLike) -> dict[str, np.ndarray]:
    """Returns the columns of a run's `metrics.csv`, with NaN in empty cells."""
    rows = _rows(archive.as_path(folder))
    names = dict.fromkeys([*COLUMNS, *(rows[0] if rows else ())])
    return {name: np.array([float(row.get(name) or "nan") for row in rows]) for name in names}


def _rows(folder: Path) -> list[dict[str, str]]:
    """Returns the whole rows. A killed writer may have left part of one, and pandas an index."""
    if not (path := folder / METRICS).exists():
        return []
    try:
        reader = csv.DictReader(path.read_text("utf-8-sig").splitlines())
        rows = [row for row in reader if None not in row.values() and any(row.values())]
        if reader.fieldnames and not {"steps", "return"} <= set(reader.fieldnames):
            raise ValueError("it has no columns `steps` and `return`")
        rows = [{name: cell for name, cell in row.items() if name != ""} for row in rows]
        np.array([cell or "nan" for row in rows for cell in row.values()], float)
    except ValueError as error:
        raise ValueError(
            f"{path} is not one of ours, or was saved in another form ({error}); give a run "
            "folder, or save the file as UTF-8 with commas"
        ) from None
    return rows


def _lock(file: IO[str], folder: Path) -> None:
    """Takes a lock that the system gives up when the process ends, however it ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise FileExistsError(
            f"{folder} is in use by a live run; stop that one, or choose another run_dir"
        ) from None
    except OSError as error:  # some network file systems have no locks
        notify(f"{folder} cannot be locked ({error.strerror}); make sure that no other run uses it")


def _check_not_nested(path: Path) -> None:
    """One run, and the seeds of another below it, would hide each other."""
    others = [file.parent for file in path.glob(f"seed-*/{CONFIG}")]
    if path.name.startswith("seed-") and (path.parent / CHECKPOINT).exists():
        others.append(path.parent)
    if others and not (path / CONFIG).exists():
        raise FileExistsError(
            f"{others[0]} already holds another run, which one in {path} would hide or be hidden "
            "by; choose another run_dir"
        )


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "episodic_rl": episodic_rl.__version__}
    for name in ("numpy", "gymnasium", "jax", "flax", "optax", "torch"):
        if name in sys.modules:
            versions[name] = importlib.metadata.version(name)
    return versions
