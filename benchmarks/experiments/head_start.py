"""Measures learning offline, from demonstrations and along a curriculum.

It records its own data, into `runs/head-start`.
"""

import json
import statistics
import time
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from harness import processes, tables
from harness.records import SEEDS, Records, Run, figure, median_and_seeds

import episodic_rl as erl
from episodic_rl.actions import actions_of
from episodic_rl.datasets.dataset import Dataset

RECORDS, DATA = Records("head-start"), tables.ROOT / "runs" / "head-start"
D3RLPY = tables.ROOT / ".venv-d3rlpy" / "bin" / "python"
UPDATES, EPISODES = 3_000, 100
CARTPOLE, MAZE = "episodic_rl/HiddenVelocityCartPole-v0", "episodic_rl/PassiveTMaze-v0"
SPARSE, HILL = "MiniGrid-DoorKey-5x5-v0", "MountainCarContinuous-v0"


class Source(NamedTuple):
    """A task, and the steps of the run whose replay and whose final policy give its data."""

    env: str
    env_kwargs: dict[str, Any]
    steps: int
    seed: int = SEEDS[0]


SOURCES = {
    "cartpole": Source(CARTPOLE, {}, 40_000),
    "maze": Source(MAZE, {"length": 50}, 100_000, SEEDS[1]),  # the first ends at a guess
    "pendulum": Source("tasks.own:HiddenVelocityPendulum-v0", {}, 20_000),
}
TITLES = "Hidden-velocity CartPole", "T-maze 50", "Hidden-velocity Pendulum"
METHODS = "conservative", "cloning", "d3rlpy"
ONLINE = {
    "MountainCarContinuous, alone": {"kind": "hill", "shown": 0, "steps": 100_000},
    "The same, with 10 demonstrations": {"kind": "hill", "shown": 10, "steps": 30_000},
    "MiniGrid DoorKey 5x5, alone": {"kind": "sparse", "shown": 0, "steps": 100_000},
    "DoorKey, with 10 demonstrations": {"kind": "sparse", "shown": 10, "steps": 30_000},
    "Hidden-velocity CartPole, alone": {"kind": "poor", "shown": 0, "steps": 40_000},
    "The same, with 100 random episodes": {"kind": "poor", "shown": 100, "steps": 40_000},
}
CURRICULA = {"A fresh start": [], "From length 10": [[10, 15_000]]}


def agent_class(task: str) -> Any:
    return erl.RecurrentSAC if task == "pendulum" else erl.RecurrentDQN


def random_episodes(env: gym.Env, episodes: int, seed: int) -> erl.Episodes:
    env.action_space.seed(seed)
    return erl.record(env, lambda _: env.action_space.sample(), episodes, seed=seed)


def mean_return(episodes: Any) -> float:
    return round(float(np.mean([np.sum(episode["reward"]) for episode in episodes])), 4)


def source(task: str, seed: int) -> Run:
    """Trains an agent, and saves its whole replay and some episodes of its final policy."""
    id, kwargs, steps, _ = SOURCES[task]
    agent = agent_class(task)(id, env_kwargs=kwargs, seed=seed).train(steps, progress=False)
    DATA.mkdir(parents=True, exist_ok=True)
    agent.save(DATA / f"{task}-mixed.erl")
    expert = erl.record(env := gym.make(id, **kwargs), agent, EPISODES, seed=seed)
    expert.save(DATA / f"{task}-expert.erl")
    mixed = [episode._asdict() for episode in episodes_of(task, "mixed")]
    return {
        "return": round(agent.evaluate(EPISODES, seed=10**6).mean, 4),
        "random": mean_return(random_episodes(env, EPISODES, seed)),
        "expert": mean_return(expert),
        "mixed": mean_return(mixed),
    }


def episodes_of(task: str, data: str) -> list[Any]:
    dataset = Dataset(DATA / f"{task}-{data}.erl")
    seen, chosen = dataset.resolved_spaces(None, None)
    return list(dataset.episodes(seen, actions_of(chosen)))


def offline(task: str, data: str, method: str, seed: int) -> Run:
    if not (DATA / f"{task}-expert.erl").exists():  # a clone has its record, but not its data
        source(task, SOURCES[task].seed)
    if method == "d3rlpy":
        return with_d3rlpy(task, data, seed)
    path = DATA / f"{task}-{data}.erl"
    agent = agent_class(task).from_dataset(path, seed=seed, offline_method=method)
    agent.fit(UPDATES, progress=False)
    seconds = round(time.process_time(), 1)
    env = lambda: gym.make(SOURCES[task].env, **SOURCES[task].env_kwargs)  # noqa: E731
    return {"return": agent.evaluate(EPISODES, seed=10**6, env=env).mean, "seconds": seconds}


def with_d3rlpy(task: str, data: str, seed: int) -> Run:
    found = episodes_of(task, data)
    columns = {
        name: np.concatenate([getattr(x, name) for x in found]) for name in found[0]._fields[:3]
    }
    ends = {"lengths": [len(x.reward) for x in found], "terminated": [x.terminated for x in found]}
    np.savez(path := DATA / f"{task}-{data}-{seed}.npz", **columns, **ends)
    about = json.dumps(SOURCES[task][:2])
    script = tables.HERE / "peers" / "stacked_d3rlpy.py"
    return processes.run([script, path, about, UPDATES, seed], python=str(D3RLPY))


def sparse(shown: int, steps: int, seed: int) -> Run:
    from tasks.own import DoorKeyScript

    data = erl.record(env := gym.make(f"minigrid:{SPARSE}"), DoorKeyScript(env), shown or 1)
    agent = erl.RecurrentDQN(SPARSE, seed=seed, demonstrations=data if shown else None)
    result = agent.train(steps, progress=False).evaluate(EPISODES // 2, seed=10**6)
    return {"return": result.mean}


def hill(shown: int, steps: int, seed: int) -> Run:
    """The demonstrator pushes the way that the car already moves, as hard as it can."""
    data = erl.record(HILL, lambda obs: np.copysign(1, obs[1:]), shown) if shown else None
    agent = erl.RecurrentSAC(HILL, seed=seed, demonstrations=data).train(steps, progress=False)
    return {"return": agent.evaluate(EPISODES // 2, seed=10**6).mean}


def poor(shown: int, steps: int, seed: int) -> Run:
    data = random_episodes(gym.make(CARTPOLE), shown, seed) if shown else None
    agent = erl.RecurrentDQN(CARTPOLE, seed=seed, demonstrations=data)
    return {"return": agent.train(steps, progress=False).evaluate(EPISODES).mean}


def curriculum(stages: list[list[int]], seed: int) -> Run:
    """Counts the steps, in all stages, until 32 greedy episodes of length 100 average 0.98."""
    agent, scores = None, []
    for length, steps in stages:
        agent = erl.RecurrentDQN(MAZE, env_kwargs={"length": length}, seed=seed, init_from=agent)
        agent.train(steps, progress=False)
    agent = erl.RecurrentDQN(MAZE, env_kwargs={"length": 100}, seed=seed, init_from=agent)

    def solved(agent: erl.RecurrentDQN) -> bool:
        scores.append(agent.evaluate(32).mean)
        return scores[-1] >= 0.98

    agent.train(300_000, progress=False, callback=erl.Every(5_000, solved))
    return {"return": scores[-1], "steps": agent.steps + sum(steps for _, steps in stages)}


def measure(run: Run) -> Run:
    kinds = {each.__name__: each for each in (source, offline, sparse, hill, poor, curriculum)}
    return kinds[run["kind"]](**{name: x for name, x in run.items() if name != "kind"})


def seeded(**run: Any) -> list[Run]:
    return [run | {"seed": seed} for seed in SEEDS]


def offline_runs(task: str, data: str, method: str) -> list[Run]:
    return seeded(kind="offline", task=task, data=data, method=method)


def source_runs() -> list[Run]:
    return [{"kind": "source", "task": task, "seed": x.seed} for task, x in SOURCES.items()]


def stages() -> list[list[Run]]:
    groups = [offline_runs(t, d, m) for t in SOURCES for d in ("expert", "mixed") for m in METHODS]
    groups += [seeded(**run) for run in ONLINE.values()]
    groups += [seeded(kind="curriculum", stages=stages) for stages in CURRICULA.values()]
    return [source_runs(), [run for group in groups for run in group]]


def offline_row(title: str, made: Run, data: str) -> list[Any]:
    scores = [
        [x["return"] for x in RECORDS.of(offline_runs(made["task"], data, m))] for m in METHODS
    ]
    ways = [(score - made["random"]) / (made["return"] - made["random"]) for score in scores[0]]
    way = f"{statistics.median(ways):.0%}" if ways else ""
    cells = [" (".join(median_and_seeds(each)) + ")" if each else "not run" for each in scores]
    known = map(figure, (made["random"], made["return"], made[data]))
    return [f"{title}, {data}", *known, cells[0], way, *cells[1:]]


def draw() -> None:
    header = ["Data", "Random", "Expert", "Data's mean", "`fit`", "Of the way", "Cloning", "d3rlpy"]
    sources = zip(TITLES, RECORDS.of(source_runs()))
    rows = [offline_row(*each, data) for each in sources for data in ("expert", "mixed")]
    tables.publish("offline", tables.table(header, rows))
    rows = [
        [name, run["steps"], *median_and_seeds([x["return"] for x in RECORDS.of(seeded(**run))])]
        for name, run in ONLINE.items()
    ]
    tables.publish("demonstrations", tables.table(["Task", "Steps", "Median", "Seeds"], rows))
    rows = []
    for name, stages in CURRICULA.items():
        found = RECORDS.of(seeded(kind="curriculum", stages=stages))
        steps = [round(x["steps"], -3) for x in found]
        cells = [f"{n:,}" + " (unsolved)" * (x["return"] < 0.98) for n, x in zip(steps, found)]
        median = f"**{statistics.median(steps):,.0f}**" if steps else "not run"
        rows.append([name, median, "; ".join(cells)])
    tables.publish("curriculum", tables.table(["T-maze 100", "Median steps", "Seeds"], rows))
