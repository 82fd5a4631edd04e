"""A run folder's best policy, and when a new score compares with the one that it has."""

import math
from collections.abc import Mapping
from pathlib import Path

from episodic_rl.arrays import Saved
from episodic_rl.envs.names import is_another_task
from episodic_rl.errors import ArchiveError, notify, suggest
from episodic_rl.formats import archive
from episodic_rl.training.folder import BEST
from episodic_rl.training.periodic import PeriodicEvaluation
from episodic_rl.training.run import Run


class BestPolicy:
    """Keeps `best.erl`. One that was judged by another metric, or in another env, is set aside."""

    def __init__(self, run: Run, folder: Path, evaluation: PeriodicEvaluation) -> None:
        self._run, self._path, self._evaluation = run, folder / BEST, evaluation
        self._mentioned = False
        progress, record = run.progress, best_record(folder)
        before = {} if progress.yardstick == {} else record.get("yardstick", progress.yardstick)
        progress.yardstick = {
            "run_id": progress.run_id,
            "best_by": run.config.best_by,
            "task": evaluation.task,
            "trained_in": evaluation.env is None,
        }
        self._whole = record.get("whole", True)  # one from an episode that was cut yields to any
        progress.best = record.get("score", progress.best)  # it may be later than the checkpoint
        if before is None or _compares(before, progress.yardstick):
            evaluation.episodes_end |= record.get("ends", False)
        elif self._path.exists():
            self._set_aside()
        if not self._path.exists():
            progress.best, self._whole = -math.inf, False

    def offer(self, scores: Mapping[str, float], whole: bool = True) -> None:
        """Saves the present policy if it scores as well as any so far."""
        name, progress = self._run.config.best_by, self._run.progress
        score = float(scores.get(name.removeprefix("-"), math.nan)) * (-1 if name[0] == "-" else 1)
        if (whole, score) >= (self._whole, progress.best) and not math.isnan(score):
            record = {"score": score, "whole": whole, "yardstick": progress.yardstick}
            record |= {"steps": progress.steps, "ends": self._evaluation.episodes_end}
            archive.write(self._path, {"policy": self._run.policy().state(), "best": record})
            progress.best, self._whole = score, whole

    def mention_if_missing(self) -> None:
        """Says, once, that no metric has had the name `best_by`."""
        run, name = self._run, self._run.config.best_by
        if name != "return" and run.progress.best == -math.inf and not self._mentioned:
            self._mentioned = True
            notify(
                f"there is no {BEST} so far: best_by is {name!r}, but the metrics are "
                f"{', '.join(run.latest)}.{suggest(name, set(run.latest) - {name})}"
            )

    def _set_aside(self) -> None:
        kept = self._path.with_stem(f"best-until-update-{self._run.progress.updates}")
        while kept.exists():  # no update has been made since the last change
            kept = kept.with_stem(f"{kept.stem}-next")
        self._path.replace(kept)
        notify(f"scores no longer compare with those before, so {BEST} is now {kept}")


def best_record(folder: Path) -> Saved:
    """Returns what was kept with a folder's best policy, if anything."""
    try:
        with archive.reading(folder / BEST, "best") as saved:
            return saved.get("best", {})
    except FileNotFoundError:
        return {}
    except ArchiveError:  # a damaged one compares with nothing
        return {"yardstick": {}}


def _compares(old: Saved, new: Saved) -> bool:
    """Whether scores by two yardsticks do. A change of the training env has been seen at `load`."""
    if not old or (old["run_id"], old["best_by"]) != (new["run_id"], new["best_by"]):
        return False
    was, now = old["task"], new["task"]
    if not (was and now) or (old["trained_in"] and new["trained_in"]):
        return bool(was) == bool(now)
    same = all(was[key] == now[key] for key in ("function", "limit"))
    return same and not is_another_task(was, now)
