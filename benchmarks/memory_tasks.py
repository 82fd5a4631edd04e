"""The rows of `memory.py`. Tuning used seeds below 20, so none of these."""

import dataclasses
from typing import Any

NO_ACTION, NO_REWARD = {"use_previous_action": False}, {"use_previous_reward": False}
BLIND = NO_ACTION | NO_REWARD
THREE, FRESH = (20, 21, 22), (30, 31, 32, 33, 34)


@dataclasses.dataclass(frozen=True)
class Task:
    """One row.

    Attributes:
        score: What it shows: the mean `return`, or `success`, the share of episodes that paid.
        agent: `sac` or `classic`, if it is not `RecurrentDQN`.
    """

    name: str
    env: str
    steps: int
    settings: dict[str, Any]
    aim: str = ""
    published: str = ""
    seeds: tuple[int, ...] = THREE
    score: str = "return"
    agent: str = ""

    def runs(self) -> list[dict[str, Any]]:
        shared = {"env": self.env, "steps": self.steps, "settings": self.settings}
        shared |= {"agent": self.agent} if self.agent else {}
        return [shared | {"seed": seed} for seed in self.seeds]


def popgym(name: str, *rest: Any, **options: Any) -> Task:
    return Task(name, f"popgym-{name}-v0", *rest, **options)


def corridor(
    name: str, id: str, length: int, steps: int, settings: dict, *rest: str, **options: Any
) -> Task:
    name, settings = f"{name}, length {length:,}", {"env_kwargs": {"length": length}} | settings
    return Task(name, f"episodic_rl/{id}-v0", steps, settings, *rest, **options)


def own(name: str, id: str, kwargs: dict, steps: int, *rest: Any, **options: Any) -> Task:
    return Task(name, f"own_tasks:{id}-v0", steps, {"env_kwargs": kwargs}, *rest, **options)


def changed(task: Task, **settings: Any) -> Task:
    return dataclasses.replace(task, settings=task.settings | settings)


def classic(task: Task, stack: int) -> Task:
    task = dataclasses.replace(task, name=f"{task.name}, classic DQN", agent="classic")
    return changed(task, frame_stack=stack)


MEMORY, CACHED = "MiniGrid-MemoryS7-v0", "own_tasks:MemoryS7-v0"
HIDDEN_PENDULUM = "own_tasks:HiddenVelocityPendulum-v0"
ROBOTS = [
    own(
        f"{robot}, positions only",
        "PositionsOnly",
        {"robot": robot},
        500_000,
        "",
        best,
        FRESH[:2],
        agent="sac",
    )
    for robot, best in (("Hopper", "2,373"), ("HalfCheetah", "2,802"))
]
CORES = ("gru+lru", "gru", "lstm", "lru", "mingru", "gla", "attention")
CORE_TASKS = [
    popgym("RepeatPreviousMedium", 30_000, BLIND, seeds=THREE[:2]),
    popgym("RepeatFirstEasy", 30_000, BLIND, seeds=THREE[:2]),
    popgym("PositionOnlyCartPoleEasy", 30_000, BLIND, seeds=THREE[:2]),
]
ACROBOT = Task("Acrobot-v1", "Acrobot-v1", 100_000, {}, "-100", seeds=FRESH[:3])
LANDER = Task("LunarLander-v3", "LunarLander-v3", 300_000, {}, "200", seeds=FRESH[:3])
BREAKOUTS = [
    own(f"Breakout, {how}", "Breakout", {"flicker": flicker}, 10**6, seeds=THREE[:1])
    for how, flicker in (("every frame", 0), ("half the frames blank", 0.5))
]
TABLES = {
    "untuned": [
        ACROBOT,
        Task("Taxi-v4", "Taxi-v4", 100_000, {}, "7", seeds=FRESH[:3]),
        LANDER,
        Task("MountainCar-v0", "MountainCar-v0", 200_000, {}, "-130", seeds=FRESH),
        Task("CartPole-v1", "CartPole-v1", 100_000, {}, "475", seeds=FRESH[:3]),
        *(
            popgym(name, steps, {}, aim, seeds=FRESH[:3])
            for name, steps, aim in (
                ("RepeatPreviousEasy", 20_000, "0.98"),
                ("RepeatPreviousMedium", 100_000, "0.95"),
                ("RepeatPreviousHard", 300_000, "0.95"),
                ("RepeatFirstEasy", 30_000, "0.98"),
                ("PositionOnlyCartPoleEasy", 50_000, "0.98"),
                ("PositionOnlyCartPoleHard", 150_000, "0.95"),
                ("CountRecallEasy", 200_000, "0.95"),
                ("MineSweeperEasy", 500_000, "0.65"),
            )
        ),
    ],
    "long": [
        corridor("Passive T-maze", "PassiveTMaze", 250, 1_000_000, {}, "0.98", seeds=FRESH),
        Task("MiniGrid MemoryS7, successes", MEMORY, 10**6, {}, "0.95", "", FRESH[:1], "success"),
        Task(
            "The same, with its views cached", CACHED, 10**6, {}, "0.95", "", FRESH[1:], "success"
        ),
        Task("MiniGrid DoorKey-8x8", "MiniGrid-DoorKey-8x8-v0", 300_000, {}, "0.85", "", FRESH[:3]),
        popgym("AutoencodeEasy", 1_000_000, {}, "0.9", seeds=FRESH[:3]),
        popgym("ConcentrationEasy", 1_000_000, {}, "0.7", seeds=FRESH[:3]),
        popgym("BattleshipHard", 1_000_000, {}, "0.1", seeds=FRESH[:3]),
        corridor("Memory chain", "MemoryChain", 100, 500_000, {}, "0.95", seeds=FRESH[:3]),
        own("Deep sea, size 14", "DeepSea", {}, 300_000, "0.99", seeds=FRESH[:3]),
    ],
    "pixels": [
        *BREAKOUTS,
        *(classic(task, stack) for task, stack in zip(BREAKOUTS, (1, 4))),
    ],
    "actions": [
        Task("Pendulum-v1", "Pendulum-v1", 30_000, {}, "-200", agent="sac", seeds=FRESH[:3]),
        Task(
            "Pendulum-v1, velocity hidden",
            HIDDEN_PENDULUM,
            60_000,
            {},
            "-200",
            agent="sac",
            seeds=FRESH[:3],
        ),
        Task(
            "The same",
            HIDDEN_PENDULUM,
            60_000,
            {"core": "none"},
            "far worse",
            agent="sac",
            seeds=FRESH[:3],
        ),
        popgym(
            "PositionOnlyPendulumEasy", 200_000, {}, "0.88", "0.913", agent="sac", seeds=FRESH[:3]
        ),
        popgym(
            "NoisyPositionOnlyPendulumEasy",
            500_000,
            {},
            "0.85",
            "0.894",
            agent="sac",
            seeds=FRESH[:3],
        ),
        Task(
            "InvertedDoublePendulum-v5",
            "InvertedDoublePendulum-v5",
            50_000,
            {},
            "9,000",
            agent="sac",
            seeds=FRESH[:3],
        ),
        Task(
            "HalfCheetah-v5",
            "HalfCheetah-v5",
            100_000,
            {},
            "5,000",
            "6,156",
            agent="sac",
            seeds=FRESH[:3],
        ),
        Task(
            "MountainCarContinuous-v0",
            "MountainCarContinuous-v0",
            100_000,
            {},
            "90",
            agent="sac",
            seeds=FRESH[:3],
        ),
        *ROBOTS,
        own("Ten dials of five positions", "Dials", {}, 100_000, "0.9", seeds=FRESH[:3]),
    ],
    "cores": [changed(task, core=core) for core in CORES for task in CORE_TASKS],
}
