"""Takes each rule out of the default agents in turn, on a task of the suite that it is for."""

import importlib
from typing import Any

from experiments import suite
from harness import tables
from harness.records import SEEDS, Records, Run, figure

RECORDS = Records("ablations")
TASKS = {task.name: task for half in suite.TASKS if "tuning" in half for task in suite.TASKS[half]}
ACROBOT, CAR = "Acrobot-v1, velocities hidden", "MountainCar-v0, velocities hidden"

# Each has a task, and what takes it out: settings, or other values for constants of the package.
RULES: dict[str, tuple[str, dict[str, Any]]] = {
    "Arms, and the reactive network": ("Taxi-v4", {"adapt": False}),
    "Arms without the previous action": ("AutoencodeEasy", {"networks.arms._VIEWS": [False]}),
    "Memory has to prove itself": ("Taxi-v4", {"adaptive.bandit._HANDICAP": 0}),
    "The prediction": (ACROBOT, {"algorithms.dqn.QLearning.prediction_weight": 0}),
    "Changes as inputs": (ACROBOT, {"networks.architecture._MOST_CHANGES": 0}),
    "The action memory": ("BattleshipEasy", {"action_memory": False}),
    "The bound on values": ("MineSweeperEasy", {"algorithms.returns._BOUND_MARGIN": 1e9}),
    "The adaptive trace, against Peng's": ("CountRecallEasy", {"trace": "peng"}),
    "A longer trace for the furthest head": (
        "FrozenLake8x8-v1",
        {"adaptive.q_learning._FAR_REACH": 1},
    ),
    "Weight decay": ("AutoencodeEasy", {"weight_decay": 0}),
    "The falling rate": ("CountRecallEasy", {"learning_rate_end": 1}),
    "The policy's average": ("FrozenLake8x8-v1", {"algorithms.optimiser._AVERAGED_PATH": 1e-9}),
    "A repeated action is valued as one": (
        "DoorKey-6x6",
        {"adaptive.q_learning._Reactive.consistent": False},
    ),
    "Windows around rare rewards": ("DoorKey-6x6", {"buffers.windows._BY_REWARD": 0}),
    "Directed exploration": (
        "DoorKey-6x6",
        {"adaptive.behaviour._DIRECTED": 0, "adaptive.behaviour._LEAST_LED": 0},
    ),
    "Searches": (CAR, {"adaptive.behaviour._SEARCHES": 0}),
    "Fewer random actions in long episodes": (
        "CartPole-v1, flickering",
        {"adaptive.behaviour._SHORT": 1_000},
    ),
    "SAC's searches": ("MountainCarContinuous-v0", {"adaptive.exploration._SEARCH_DEVIATION": 0.2}),
    "SAC's reward for novelty": ("Switchbacks", {"algorithms.sac._NOVELTY": 0}),
    "SAC's pessimism": ("InvertedDoublePendulum-v5", {"algorithms.sac._PESSIMISM": 0}),
    "SAC's trace": ("InvertedDoublePendulum-v5", {"trace_lambda": 0}),
    "SAC's minibatches": ("InvertedDoublePendulum-v5", {"algorithms.sac._MOST_MINIBATCHES": 1}),
}


def runs(rule: str) -> list[Run]:
    name, without = RULES[rule]
    each = suite.runs(TASKS[name], suite.CURRENT)
    return [run | {"without": without} for run in each if run["seed"] == SEEDS[0]]


def measure(run: Run) -> Run:
    settings = {name: value for name, value in run["without"].items() if "." not in name}
    for path in run["without"].keys() - settings:
        package, module, *classes, name = path.split(".")
        owner = importlib.import_module(f"episodic_rl.{package}.{module}")
        owner = getattr(owner, *classes) if classes else owner
        getattr(owner, name)  # so that a renamed constant is an error
        setattr(owner, name, run["without"][path])
    return suite.train(run, **settings)


def stages() -> list[list[Run]]:
    return [[run for rule in RULES for run in runs(rule)]]


def draw() -> None:
    rows = []
    for rule, (name, _) in RULES.items():
        without = [run["return"] for run in RECORDS.of(runs(rule))]
        whole = suite.returns(TASKS[name], suite.CURRENT)[: len(without)]
        rows.append([rule, name, *(", ".join(map(figure, x)) for x in (whole, without))])
    tables.publish("ablations", tables.table(["Rule", "Task", "With it", "Without"], rows))
