"""Steady-state steps a second of whole training loops, with compilation left out."""

import json
import time
from typing import Any

import jax

import episodic_rl as erl
from episodic_rl import jax_envs
from episodic_rl.recurrent import on_device
from episodic_rl.recurrent.compiling import jit

TASK = "episodic_rl/HiddenVelocityCartPole-v0"


def host_rate(steps: int, **fields: Any) -> float:
    """Times `RecurrentDQN`."""
    agent = erl.RecurrentDQN(TASK, seed=0, schedule_steps=steps, **fields)
    first = agent.train(2 * agent.config.warmup_steps, progress=False).steps
    start = time.perf_counter()
    agent.train(first + steps, progress=False)
    return (agent.steps - first) / (time.perf_counter() - start)


def device_rate(steps: int, seeds: int = 1, **fields: Any) -> float:
    """Times the jitted call of `train_on_device`, and counts the steps of all its seeds."""
    loop = on_device.plan(jax_envs.make(TASK), erl.RecurrentConfig(**fields), steps)
    arguments = on_device.initial_states(loop, list(range(seeds)))
    compiled = jit(jax.vmap(loop.run)).lower(*arguments).compile()
    start = time.perf_counter()
    jax.block_until_ready(compiled(*arguments))
    made = seeds * loop.rounds * loop.vector_steps * loop.replay.num_envs
    return made / (time.perf_counter() - start)


if __name__ == "__main__":
    rows = []
    for ratio, steps in ((1, 100_000), (8, 30_000)):
        host, device = (rate(steps, replay_ratio=ratio) for rate in (host_rate, device_rate))
        rows.append([f"`replay_ratio={ratio}`", host, device, f"{device / host:.2f}×"])
    print(json.dumps([["Steps a second", "Host path", "On the device", "Ratio"], rows]))
