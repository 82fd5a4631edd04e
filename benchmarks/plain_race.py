"""`RecurrentDQN` against stable-baselines3's DQN, on two tasks that need no memory.

    make peers
    python benchmarks/plain_race.py [--draw-only]

Each finished run is one line of `results/plain-race.jsonl`, and is not run again.
"""

import math
import statistics
from typing import Any

import tables
from memory_tasks import ACROBOT, LANDER, THREE
from records import Records, Run, command_line
from stopwatch import Stopwatch

RECORDS, TASKS = Records("plain-race"), {task.env: task for task in (ACROBOT, LANDER)}
EPISODES, EVERY, LIMIT = 20, 5_000, 300
# RL Baselines3 Zoo's settings for both, in hyperparams/dqn.yml. Epsilon falls over 12,000 steps.
ZOO: dict[str, Any] = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.012,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}


def ours(env: str, seed: int, watch: Stopwatch) -> None:
    import episodic_rl as erl

    def judge(agent: erl.RecurrentDQN) -> bool:
        return watch.over(agent.steps, lambda: agent.evaluate(EPISODES, seed=10**6).mean)

    erl.RecurrentDQN(env, seed=seed).train(TASKS[env].steps, progress=False, callback=judge)


def sb3(env: str, seed: int, watch: Stopwatch) -> None:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = DQN("MlpPolicy", env, seed=seed, device="cpu", **ZOO)

    def evaluate() -> Any:
        return evaluate_policy(model, make_vec_env(env, EPISODES, seed=10**6), EPISODES)[0]

    model.learn(10**6, callback=lambda *_: not watch.over(model.num_timesteps, evaluate))


def measure(run: Run) -> Run:
    watch = Stopwatch(float(TASKS[run["env"]].aim), LIMIT, EVERY)
    {"ours": ours, "sb3": sb3}[run["agent"]](run["env"], run["seed"], watch)
    return watch.found


def runs(env: str, agent: str) -> list[Run]:
    return [{"env": env, "agent": agent, "seed": seed} for seed in THREE]


def row(env: str) -> list[str]:
    goal, cells, medians = float(TASKS[env].aim), [], []
    for agent in ("ours", "sb3"):
        found = RECORDS.of(runs(env, agent))
        seconds = [x["seconds"] if x["return"] >= goal else math.inf for x in found]
        cells.append(", ".join(f"{x:.0f}" for x in seconds).replace("inf", "never") or "not run")
        medians += [statistics.median(seconds)] if seconds else []
    ratio = ""
    if len(medians) == 2:
        ratio = f"{'over ' * (medians[1] == math.inf)}{min(medians[1], LIMIT) / medians[0]:.1f}×"
    return [f"{env}, to {goal:.0f}", *cells, ratio]


def main() -> None:
    if not command_line(__doc__, measure).draw_only:
        RECORDS.complete(x for env in TASKS for agent in ("ours", "sb3") for x in runs(env, agent))
    header = ["Seconds", "`RecurrentDQN`", "stable-baselines3's DQN", "Ratio of medians"]
    machine = tables.machine("jax", "torch", "stable-baselines3")
    tables.publish("plain-race", tables.table(header, list(map(row, TASKS))), machine)


if __name__ == "__main__":
    main()
