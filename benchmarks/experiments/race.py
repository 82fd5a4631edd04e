"""The time from the start of a process to a good policy, beside other libraries.

Seconds are comparable only on one machine, so measure all the lines of a task together.
"""

import math
import os
import statistics
import sys
from typing import Any, NamedTuple

from harness import processes, tables
from harness.records import SEEDS, Records, Run
from harness.stopwatch import Stopwatch

RECORDS = Records("race")
MEMORAX = os.environ.get("MEMORAX_PYTHON", str(tables.ROOT / ".venv-memorax" / "bin" / "python"))
MEMORY_LIMIT = 40
MEMORY_TASKS = (
    "RepeatPreviousEasy",
    "RepeatFirstEasy",
    "PositionOnlyCartPoleEasy",
    "RepeatPreviousMedium",
)
CONTESTANTS = {
    "episodic_rl": (sys.executable, "ours.py"),
    "RecurrentPPO": (sys.executable, "recurrent_ppo.py"),
    "TorchRL DQN": (sys.executable, "torchrl_dqn.py"),
    "memorax GRU": (MEMORAX, "memorax_pqn.py", "--core", "gru"),
    "memorax LRU": (MEMORAX, "memorax_pqn.py", "--core", "lru"),
}


class Duel(NamedTuple):
    """A task that needs no memory. Both play `episodes` after `every` steps, until `limit` s."""

    goal: int
    ours: str
    peer: str
    episodes: int
    every: int
    limit: int


DUELS = {
    "Acrobot-v1": Duel(-100, "RecurrentDQN", "SB3's DQN", 20, 5_000, 300),
    "LunarLander-v3": Duel(200, "RecurrentDQN", "SB3's DQN", 20, 5_000, 300),
    "CartPole-v1": Duel(475, "DQN", "SB3's DQN", 20, 2_000, 300),
    "InvertedDoublePendulum-v5": Duel(9_000, "RecurrentSAC", "SBX's SAC", 2, 1_000, 400),
    "HalfCheetah-v5": Duel(3_000, "RecurrentSAC", "SBX's SAC", 2, 1_000, 400),
}


def runs(env: str, player: str) -> list[Run]:
    return [{"env": env, "player": player, "seed": seed} for seed in SEEDS]


def stages() -> list[list[Run]]:
    pairs = [(task, player) for task in MEMORY_TASKS for player in CONTESTANTS]
    pairs += [(env, player) for env, duel in DUELS.items() for player in (duel.ours, duel.peer)]
    return [[run for pair in pairs for run in runs(*pair)]]


def ours(name: str, env: str, seed: int, episodes: int, watch: Stopwatch) -> None:
    import episodic_rl as erl

    if name == "DQN":
        from episodic_rl.torch import DQN as kind
    else:
        kind = getattr(erl, name)

    def judge(agent: Any) -> bool:
        return watch.over(agent.steps, lambda: agent.evaluate(episodes).mean)

    kind(env, seed=seed).train(10**9, progress=False, callback=judge)


def measure(run: Run) -> Run:
    env, player, seed = run["env"], run["player"], run["seed"]
    if env in MEMORY_TASKS:
        python, script, *flags = CONTESTANTS[player]
        command = [tables.HERE / "peers" / script, env, "--seed", seed, "--limit", MEMORY_LIMIT]
        return processes.run([*command, *flags], python=python)
    duel = DUELS[env]
    watch = Stopwatch(duel.goal, duel.limit, duel.every)
    if player == duel.ours:
        ours(player, env, seed, duel.episodes, watch)
    else:
        from peers import baselines

        peer = baselines.sbx_sac if "SAC" in player else baselines.tuned_dqn
        peer(env, seed, duel.episodes, watch)
    return watch.found


def cell(values: list[float], form: str) -> str:
    """Returns one cell. An infinite value is of a run that did not get there."""
    if not values:
        return "not run"
    median, *each = (f"{x:{form}}" for x in (statistics.median(values), *values))
    return f"**{median}** ({', '.join(each)})".replace("inf", "over")


def draw_memory() -> None:
    rows, ratios = [], []
    for task in MEMORY_TASKS:
        times = [
            [x["seconds"] if x["solved"] else math.inf for x in RECORDS.of(runs(task, player))]
            for player in CONTESTANTS
        ]
        if not all(times):
            return
        own, *peers = (min(statistics.median(each), MEMORY_LIMIT) for each in times)
        ratios.append(min(peers) / own)
        rows.append([task, *(cell(x, ".1f") for x in times), f"{ratios[-1]:.2f}×"])
    mean = f"**{statistics.geometric_mean(ratios):.2f}×**"
    rows.append(["Geometric mean", *[""] * len(CONTESTANTS), mean])
    table = tables.table(["Seconds", *CONTESTANTS, "Best peer ÷ ours"], rows)
    tables.publish("race", table, tables.machine("jax", "torch", "sb3-contrib", "torchrl"))


def draw_duels() -> None:
    rows = []
    for env, duel in DUELS.items():
        for title, player in ((f"{env}, to {duel.goal:,}", duel.ours), ("", duel.peer)):
            found = RECORDS.of(runs(env, player))
            seconds, steps = (
                [x[key] if x["return"] >= duel.goal else math.inf for x in found]
                for key in ("seconds", "steps")
            )
            thousands = cell([x / 1_000 for x in steps], ".0f")
            rows.append([title, player, cell(seconds, ".0f"), thousands])
    table = tables.table(["Task", "Agent", "Seconds", "Thousands of steps"], rows)
    tables.publish("duels", table, tables.machine("jax", "torch", "stable-baselines3", "sbx-rl"))


def draw() -> None:
    draw_memory()
    draw_duels()
