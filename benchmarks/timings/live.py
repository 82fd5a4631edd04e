"""Times the replies of `live` while it learns and saves, and compares its learning with `train`."""

import tempfile
import time

import gymnasium as gym
import numpy as np
from harness import tables
from harness.records import SEEDS

import episodic_rl as erl

ENV, STEPS = "episodic_rl/HiddenVelocityCartPole-v0", 12_000
PAUSE = 0.001  # seconds that the system takes for a step


def serve(act: erl.Live | erl.Policy, seed: int, steps: int) -> np.ndarray:
    """Returns the seconds of each reply."""
    env, seconds = gym.make(ENV), []
    (obs, _), reward = env.reset(seed=seed), None
    while len(seconds) < steps:
        began = time.perf_counter()
        action = act.act(obs, reward)
        seconds.append(time.perf_counter() - began)
        time.sleep(PAUSE)
        obs, reward, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            act.end(obs, reward, terminated) if isinstance(act, erl.Live) else act.reset()
            (obs, _), reward = env.reset(), None
    return np.array(seconds)


def row(seed: int) -> list[str]:
    agent = erl.RecurrentDQN(ENV, num_envs=1, seed=seed, checkpoint_every=2_000)
    with (
        tempfile.TemporaryDirectory() as folder,
        agent.live(run_dir=folder, progress=False) as live,
    ):
        replies = serve(live, seed, STEPS)
    alone = np.median(serve(agent.policy(), seed, 1_000))
    trained = erl.RecurrentDQN(ENV, num_envs=1, seed=seed).train(STEPS, progress=False)
    times = (f"{1e3 * x:.2f}" for x in (alone, *np.quantile(replies, [0.5, 0.99, 1])))
    return [str(seed), *times, *(f"{x.evaluate(20).mean:.0f}" for x in (agent, trained))]


def replies() -> list[str]:
    erl.enable_compilation_cache()
    header = ["Seed", "`policy.act`, ms", "`live.act`: median", "99th percentile", "Slowest"]
    header += ["Return after `live`", "After `train`"]
    return [tables.table(header, list(map(row, SEEDS))), tables.machine("jax")]
