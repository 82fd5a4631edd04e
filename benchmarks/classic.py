"""Classic DQN: CartPole beside stable-baselines3, and the pixel task with and without a stack.

    make peers
    python benchmarks/classic.py

Each run is a fresh process on one core. The clock starts with the process, and stops while the
policy is evaluated on 20 episodes, every 2,000 steps.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import processes
import tables

SEEDS, TARGET, EVERY, STEPS = (10, 11, 12, 13, 14), 475, 2_000, 100_000
# RL Baselines3 Zoo's settings for CartPole-v1, in hyperparams/dqn.yml. It trains for 50,000 steps.
ZOO = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1_000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16 * 50_000 / STEPS,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}


class Watch:
    """Notes when the greedy return first reaches the target."""

    def __init__(self) -> None:
        self.reached: float | None = None
        self._start, self._due = float(os.environ["RACE_START"]), EVERY

    def check(self, steps: int, evaluate: Callable[[], float]) -> None:
        if self.reached is None and steps >= self._due:
            seconds = time.time() - self._start
            self.reached = seconds if evaluate() >= TARGET else None
            self._start, self._due = time.time() - seconds, self._due + EVERY


def ours(seed: int) -> tuple[Any, float]:
    from episodic_rl.torch import DQN

    agent, watch = DQN("CartPole-v1", seed=seed), Watch()

    def check(_: Any) -> None:
        watch.check(agent.steps, lambda: agent.evaluate(20).mean)

    agent.train(STEPS, progress=False, callback=check)
    return watch.reached, agent.evaluate(100).mean


def sb3(seed: int) -> tuple[Any, None]:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model, watch = DQN("MlpPolicy", "CartPole-v1", seed=seed, device="cpu", **ZOO), Watch()

    def evaluate() -> Any:
        return evaluate_policy(model, make_vec_env("CartPole-v1", 20, seed=1_000 * seed), 20)[0]

    def keep_going(*_: Any) -> bool:
        watch.check(model.num_timesteps, evaluate)
        return watch.reached is None

    model.learn(STEPS, callback=keep_going)
    return watch.reached, None


def pixels(seed: int, stack: int) -> float:
    from episodic_rl.torch import DQN

    agent = DQN("episodic_rl/PixelCatch-v0", seed=seed, frame_stack=stack)
    return agent.train(20_000, progress=False).evaluate(100).mean


def main() -> None:
    jobs = [(name, seed) for seed in SEEDS for name in ("ours", "sb3")]
    jobs += [("pixels", seed, stack) for seed in SEEDS[:3] for stack in (4, 1)]
    runs = processes.on_each_core(lambda job, core: processes.run([__file__, *job], [core]), jobs)
    found, rows = dict(zip(jobs, runs)), []
    for name, label in (("ours", "episodic_rl"), ("sb3", "stable-baselines3")):
        seconds = [found[name, seed][0] or float("inf") for seed in SEEDS]
        each = ", ".join(f"{s:.1f}" for s in seconds).replace("inf", "never")
        rows.append([f"{label}: seconds to {TARGET}", statistics.median(seconds), each])
    scores = {"episodic_rl: final return": [found["ours", seed][1] for seed in SEEDS]}
    for stack in (4, 1):
        name = f"PixelCatch, `frame_stack={stack}`: final return"
        scores[name] = [found["pixels", seed, stack] for seed in SEEDS[:3]]
    rows += [[k, statistics.median(v), ", ".join(f"{x:.3g}" for x in v)] for k, v in scores.items()]
    table = tables.table(["", "Median", "Seeds"], rows)
    tables.publish("classic", table, tables.machine("torch", "stable-baselines3"))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
    else:
        main()
