"""Scores the default agents on 46 tasks, from random (0) to the best known (1).

Decide on the tuning halves alone, and run the others only to confirm a finished design.
"""

import functools
import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time

import gymnasium as gym
import numpy as np
from harness import tables
from harness.records import SEEDS, Records, Run, figure
from tasks.suite import HALVES, Task

RECORDS = Records("suite")
CURRENT, RELEASE, PPO, RELEASE_COMMIT = "current", "0.2.0", "RecurrentPPO", "f7d2a94"
LEARNERS = {CURRENT: SEEDS, RELEASE: SEEDS[:1], PPO: SEEDS[:1]}
TITLES = "episodic_rl", "Release 0.2.0", PPO
EPISODES, FEWER_EPISODES, FEWEST_STEPS = 100, 20, 20_000  # of an evaluation; fewer if continuous
TASKS = {half: [t for tasks in each.values() for t in tasks] for half, each in HALVES.items()}


def runs(task: Task, player: str) -> list[Run]:
    """Returns what to measure for a learner, or for a script of `tasks.adapted`."""
    shared = {"player": player, "env": task.env, "kwargs": task.kwargs}
    if player not in LEARNERS:
        return [shared | {"seed": 0}]
    return [shared | {"steps": task.steps, "seed": seed} for seed in LEARNERS[player]]


def stages() -> list[list[Run]]:
    tasks = [task for half in TASKS.values() for task in half]
    first = [(task, x) for task in tasks for x in ("Random", task.best, CURRENT, RELEASE)]
    return [
        [run for task, player in first if isinstance(player, str) for run in runs(task, player)],
        [run for task in tasks for run in runs(task, PPO)],
    ]


def measure(run: Run) -> Run:
    if run["player"] == CURRENT:
        return train(run)
    if run["player"] == PPO:
        return train_ppo(run)
    if run["player"] != RELEASE:
        return follow_script(run)
    command = ["git", "-C", tables.ROOT, "archive", RELEASE_COMMIT, "episodic_rl"]
    archive = io.BytesIO(subprocess.check_output(command))
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=archive) as source:
        source.extractall(folder, filter="data")
        sys.path.insert(0, folder)
        return train(run)


def is_continuous(run: Run) -> bool:
    tasks = (task for half in TASKS if half.startswith("continuous") for task in TASKS[half])
    return any((task.env, task.kwargs) == (run["env"], run["kwargs"]) for task in tasks)


def train(run: Run, **settings: object) -> Run:
    """Returns the final greedy return, and the process's time up to the end of training."""
    import episodic_rl as erl

    kind = erl.RecurrentSAC if is_continuous(run) else erl.RecurrentDQN
    agent = kind(run["env"], env_kwargs=run["kwargs"], seed=run["seed"], **settings)
    agent.train(run["steps"], progress=False)
    episodes = FEWER_EPISODES if is_continuous(run) else EPISODES
    seconds, result = time.process_time(), agent.evaluate(episodes)
    if (more := int(FEWEST_STEPS / result.lengths.mean())) > episodes:
        result = agent.evaluate(more)
    return {"return": round(result.mean, 4), "seconds": round(seconds, 1)}


def train_ppo(run: Run) -> Run:
    """It gets the CPU time that our agent took on the same seed."""
    from peers.baselines import untuned_ppo

    (ours,) = RECORDS.of([run | {"player": CURRENT}])
    make = functools.partial(gym.make, run["env"], **run["kwargs"])
    episodes = FEWER_EPISODES if is_continuous(run) else EPISODES
    return untuned_ppo(make, run["seed"], ours["seconds"], episodes)


def follow_script(run: Run) -> Run:
    from tasks import adapted

    env = gym.wrappers.RecordEpisodeStatistics(gym.make(run["env"], **run["kwargs"]), 10**6)
    script, returns = getattr(adapted, run["player"])(env), []
    env.length_queue.clear()
    episodes = FEWER_EPISODES if is_continuous(run) else EPISODES
    while len(returns) < episodes or sum(env.length_queue) < FEWEST_STEPS:
        returns.append(adapted.play(env, script, len(returns)))
    return {"return": round(statistics.mean(returns), 4)}


def returns(task: Task, player: str) -> list[float]:
    return [run["return"] for run in RECORDS.of(runs(task, player))]


def scale(task: Task) -> tuple[float, float]:
    """Returns the returns that score 0 and 1."""
    best = returns(task, task.best)[0] if isinstance(task.best, str) else task.best
    return returns(task, "Random")[0], best


def score(task: Task, player: str) -> float:
    """Returns the median of the seeds, scaled and held between 0 and 1."""
    (random, best), found = scale(task), returns(task, player)
    return np.clip((np.median(found) - random) / (best - random), 0, 1) if found else np.nan


def mean_between(scores: list[float], low: float, high: float) -> float:
    """Returns the mean of the scores between two quantiles. One that is cut counts in part."""
    if np.isnan(scores).any():
        return np.nan
    quarters = np.sort(scores).repeat(4)
    return quarters[round(low * len(quarters)) : round(high * len(quarters))].mean()


def title(half: str) -> str:
    part = half.removeprefix("continuous-")
    return f"{'Discrete' if part == half else 'Continuous'} actions, {part}"


def draw_half(half: str) -> None:
    rows = [
        [
            *(task.name, task.steps, *map(figure, scale(task))),
            *(", ".join(map(figure, returns(task, player))) for player in LEARNERS),
        ]
        for task in TASKS[half]
    ]
    header = ["Return", "Steps", "Random", "Best known", *TITLES]
    tables.publish(f"suite-{half}", tables.table(header, rows))


def draw_picture() -> None:
    from episodic_rl.reports import figures

    picture, axes = figures.new_figure(11, 8, rows=2, columns=2)
    axes[0].get_gridspec().set_height_ratios([len(TASKS[x]) for x in list(TASKS)[::2]])
    for axis, (half, tasks) in zip(axes, TASKS.items()):
        tasks = sorted(tasks, key=lambda task: score(task, CURRENT))
        names = [task.name.replace("velocities hidden", "no velocities") for task in tasks]
        for player, label, colour, marker in zip(LEARNERS, TITLES, figures.COLOURS, "o|x"):
            scores = [score(task, player) for task in tasks]
            axis.plot(scores, names, marker, color=colour, label=label, markeredgewidth=2)
        axis.set(title=title(half), xlim=(-0.04, 1.04))
    picture.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    picture.supxlabel("Score, from a random policy (0) to the best known (1)")
    figures.save(picture, tables.ROOT / "docs" / "pictures" / "suite.png")


def draw() -> None:
    rows = []
    for half, tasks in TASKS.items():
        draw_half(half)
        scores = [[score(task, player) for task in tasks] for player in LEARNERS]
        cells = [
            f"{mean_between(x, 0.25, 0.75):.2f} ({mean_between(x, 0, 0.25):.2f})" for x in scores
        ]
        rows.append([title(half), *("not run" if "nan" in cell else cell for cell in cells)])
    tables.publish("suite", tables.table(["Interquartile mean (worst quarter)", *TITLES], rows))
    draw_picture()
