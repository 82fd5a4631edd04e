"""The CPU time of a process until its policy reaches a goal, less the time spent evaluating."""

import time
from collections.abc import Callable

from harness.records import Run


class Stopwatch:
    """Its `found` holds the seconds, steps and return of the latest evaluation."""

    def __init__(self, goal: float, limit: float, every: int = 0) -> None:
        self.found: Run = {}
        self._goal, self._limit, self._every, self._paused = goal, limit, every, 0.0

    def over(self, steps: int, evaluate: Callable[[], float]) -> bool:
        """Evaluates if that is due, and says whether the goal or the limit has been reached."""
        if steps < self.found.get("steps", 0) + self._every:
            return False
        now = time.process_time()
        self.found = {"seconds": round(now - self._paused, 1), "steps": steps, "return": evaluate()}
        self._paused += time.process_time() - now
        return self.found["return"] >= self._goal or self.found["seconds"] >= self._limit
