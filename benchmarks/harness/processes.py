"""Running each measurement in a fresh process, on a core of its own."""

import json
import os
import pkgutil
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CORES = sorted(os.sched_getaffinity(0))


def run(
    arguments: Sequence[Any],
    cores: Sequence[int] = CORES[-1:],
    python: str = sys.executable,
    cache: str | None = None,
) -> Any:
    """Runs Python on some cores, and returns the JSON on the last line that it prints.

    The variable `RACE_START` tells it when it was started. Unless a `cache` folder is given, it
    finds no compiled code from earlier runs.
    """
    with tempfile.TemporaryDirectory() as empty:
        variables = {"XDG_CACHE_HOME": cache or empty, "RACE_START": str(time.time())}
        command = ["taskset", "-c", ",".join(map(str, cores)), python, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def call(
    function: str, *arguments: Any, cores: Sequence[int] = CORES[-1:], cache: str | None = None
) -> Any:
    """Returns what `module:function` returns in a fresh process. Both ways, values go as JSON."""
    return run([__file__, function, json.dumps(arguments)], cores, cache=cache)


def on_each_core(function: Callable[[Any, int], Any], jobs: Iterable[Any]) -> list[Any]:
    """Returns `function(job, core)` for each job, with one job at a time on each core."""
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in CORES:
        free.put(core)

    def work(job: Any) -> Any:
        core = free.get()
        try:
            return function(job, core)
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(CORES)) as pool:
        return list(pool.map(work, jobs))


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    result = pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2]))
    print("\n" + json.dumps(result))  # PyBullet leaves its own line open
