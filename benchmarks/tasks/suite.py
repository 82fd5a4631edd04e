"""The tasks of the suite, by half and by family. Each takes about a minute of one core."""

from typing import Any, NamedTuple


class Task(NamedTuple):
    """One task.

    Attributes:
        best: The best known return, or the name of a script in `tasks.adapted` that earns it.
    """

    name: str
    env: str
    kwargs: dict[str, Any]
    steps: int
    best: float | str


def adapted(name: str, adapter: str, steps: int, best: float | str, /, **kwargs: Any) -> Task:
    return Task(name, f"tasks.adapted:{adapter}-v0", kwargs, steps, best)


def hidden(task: str, indices: list[int], steps: int, best: float, **more: int) -> Task:
    name = f"{task}, velocities hidden"
    return adapted(name, "Hidden", steps, best, task=task, indices=indices, **more)


def plain(env: str, steps: int, best: float) -> Task:
    return Task(env, env, {}, steps, best)


def popgym(name: str, steps: int, best: float) -> Task:
    return Task(name, f"popgym:popgym-{name}-v0", {}, steps, best)


def minigrid(name: str, steps: int, best: float) -> Task:
    return Task(name, f"minigrid:MiniGrid-{name}-v0", {}, steps, best)


def bsuite(name: str, kind: str, steps: int, best: float, limit: int, **kwargs: Any) -> Task:
    return adapted(name, "Bsuite", steps, best, name=kind, max_episode_steps=limit, **kwargs)


TUNING = {
    "Classic control": [
        hidden("Acrobot-v1", [4, 5], 120_000, -80),
        hidden("MountainCar-v0", [1], 150_000, -100),
        hidden("Pendulum-v1", [2], 60_000, -150, levels=5),
        adapted("CartPole-v1, flickering", "Flickering", 80_000, 500, task="CartPole-v1"),
    ],
    "POPGym": [
        popgym("CountRecallEasy", 120_000, 1),
        popgym("AutoencodeEasy", 200_000, 1),
        popgym("MineSweeperEasy", 150_000, 0.77),
        popgym("BattleshipEasy", 100_000, 0.7),
        popgym("MultiarmedBanditEasy", 120_000, 0.7),
    ],
    "MiniGrid": [
        minigrid("DoorKey-6x6", 60_000, 0.965),
        minigrid("LavaGapS7", 60_000, 0.945),
    ],
    "Box2D": [
        plain("LunarLander-v3", 200_000, 280),
        hidden("LunarLander-v3", [2, 3, 5], 200_000, 280),
    ],
    "Toy text": [
        plain("Taxi-v4", 80_000, 7.9),
        plain("FrozenLake8x8-v1", 120_000, 0.91),
    ],
}
HELD_OUT = {
    "Classic POMDPs": [
        adapted(name, "ClassicPOMDP", 120_000, "Planner", name=file)
        for name, file in {
            "4 × 3": "4x3",
            "Hallway": "hallway",
            "Heaven and hell": "heavenhell",
            "Network": "network",
            "Shuttle": "shuttle",
        }.items()
    ],
    "bsuite": [
        bsuite("Catch", "environments.catch.Catch", 30_000, 1, 9),
        bsuite(
            "Discounting chain",
            "environments.discounting_chain.DiscountingChain",
            *(100_000, 1.1, 100),
            seeded=False,
            mapping_seed=4,
        ),
        bsuite(
            "Memory of 12 bits",
            "environments.memory_chain.MemoryChain",
            *(100_000, 1, 6),
            memory_length=5,
            num_bits=12,
        ),
        bsuite(
            "Umbrella, 40 steps",
            "environments.umbrella_chain.UmbrellaChain",
            *(120_000, 1, 40),
            chain_length=40,
            n_distractor=20,
        ),
    ],
    "MinAtar": [
        adapted(name, "MinAtar", 80_000, best, game=game)
        for name, game, best in (
            ("Asterix", "asterix", 7),
            ("Breakout", "breakout", 24),
            ("Space Invaders", "space_invaders", 33),
        )
    ],
    "Operations": [
        adapted("Newsvendor", "Newsvendor", 120_000, "CriticalFractile"),
        adapted("Supply chain, backlog", "SupplyChain", 100_000, "OrderSchedule", unmet="Backlog"),
        adapted(
            "Supply chain, lost sales", "SupplyChain", 100_000, "OrderSchedule", unmet="LostSales"
        ),
    ],
}


def controlled(domain: str, task: str, best: float, *shown: str) -> Task:
    name = f"{domain} {task}, velocities hidden"
    return adapted(name, "DMControl", 30_000, best, domain=domain, task=task, shown=list(shown))


CONTINUOUS_TUNING = {
    "Classic control": [
        hidden("Pendulum-v1", [2], 20_000, -150),
        plain("MountainCarContinuous-v0", 30_000, 95),
    ],
    "Our own": [Task("Switchbacks", "tasks.own:Switchbacks-v0", {}, 80_000, 1)],
    "MuJoCo": [
        plain("InvertedDoublePendulum-v5", 20_000, 9_360),
        plain("HalfCheetah-v5", 40_000, 6_156),
        plain("Hopper-v5", 40_000, 2_828),
        hidden("HalfCheetah-v5", list(range(8, 17)), 40_000, 2_802),
        hidden("Hopper-v5", list(range(5, 11)), 40_000, 2_373),
    ],
}
CONTINUOUS_HELD_OUT = {
    "POPGym": [
        popgym("PositionOnlyPendulumHard", 30_000, 0.9),
        popgym("NoisyPositionOnlyPendulumEasy", 30_000, 0.894),
    ],
    "Box2D": [
        plain("LunarLanderContinuous-v3", 40_000, 280),
        hidden("LunarLanderContinuous-v3", [2, 3, 5], 40_000, 280),
    ],
    "dm_control": [
        controlled("cartpole", "swingup", 880, "position"),
        controlled("ball_in_cup", "catch", 980, "position"),
        controlled("finger", "spin", 980, "position", "touch"),
        controlled("reacher", "easy", 980, "position", "to_target"),
    ],
}
HALVES = {"tuning": TUNING, "held-out": HELD_OUT}
HALVES |= {"continuous-tuning": CONTINUOUS_TUNING, "continuous-held-out": CONTINUOUS_HELD_OUT}
