"""Trains the agents for longer than the suite does, on tasks with an aim or a published score."""

import statistics
import time
from typing import Any

from harness import tables
from harness.records import Records, Run, median_and_seeds
from tasks.longer import TABLES, Task

RECORDS = Records("learning")
POINTS = 20
CHECK_STEPS = 40_000  # of a longer evaluation, for tasks where 100 episodes say little


def measure(run: Run) -> Run:
    """Trains one seed. The time is the process's, on its one core, up to the end of training."""
    import episodic_rl as erl

    rows: list[Any] = []

    class Rows:
        log = rows.append

    steps, seed = run["steps"], run["seed"]
    kind: Any = erl.RecurrentSAC if run.get("agent") == "sac" else erl.RecurrentDQN
    if run.get("agent") == "classic":
        from episodic_rl.torch import DQN as kind
    agent = kind(run["env"], seed=seed, log_every=steps // POINTS, **run["settings"])
    agent.train(steps, progress=False, loggers=[Rows()])
    seconds, result = time.process_time(), agent.evaluate(100)
    more = min(steps // 10, CHECK_STEPS) // round(result.lengths.mean())
    longer = agent.evaluate(more) if more > 100 else result
    return {
        "return": round(result.mean, 4),
        "longer": {"episodes": len(longer.returns), "return": round(longer.mean, 4)},
        "success": float((result.returns > 0).mean()),
        "seconds": round(seconds, 1),
        "curve": [[r["steps"], round(r["return"], 3)] for r in rows if r["return"] == r["return"]],
        "cpu": tables.processor(),
    }


def recorded(task: Task) -> list[Run]:
    """Returns the finished runs of a task, in the order of their seeds."""
    return RECORDS.of(task.runs())


def task_row(task: Task) -> list[Any]:
    runs = recorded(task)
    named = {k: v for k, v in task.settings.items() if k != "env_kwargs"}
    settings = ", ".join(f"`{k}={v}`" for k, v in named.items())
    if not runs:
        return [task.name, settings, task.steps, *["not run"] * 3, task.aim, task.published]
    seconds = round(statistics.median(run["seconds"] for run in runs))
    scores = median_and_seeds([run[task.score] for run in runs])
    return [task.name, settings, task.steps, *scores, seconds, task.aim, task.published]


def stages() -> list[list[Run]]:
    return [[run for tasks in TABLES.values() for task in tasks for run in task.runs()]]


def draw() -> None:
    header = ["Task", "Settings", "Steps", "Median", "Seeds", "Seconds", "Aim", "Published"]
    for name, tasks in TABLES.items():
        filled = [column for column in zip(header, *map(task_row, tasks)) if any(column[1:])]
        titles, *rows = map(list, zip(*filled))
        tables.publish(name, tables.table(titles, rows))
