"""The time and memory of the demo, of a long run, and of a run on Atari frames. Linux only.

python benchmarks/footprint.py [demo] [soak] [pong]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import processes
import tables

import episodic_rl as erl
from episodic_rl.envs import FlickerObservation


def megabytes(name: str = "VmRSS") -> float:
    """Returns the process's resident memory now, or with "VmHWM" its peak."""
    lines = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(lines[name].split()[0]) * 1024 / 1e6


def demo() -> Any:
    """`examples/recurrent_dqn.py`, as it comes, with nothing compiled yet."""
    start = time.perf_counter()
    command = [sys.executable, tables.ROOT / "examples/recurrent_dqn.py"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    score = printed.rpartition("Final evaluation: return ")[2].split()[0]
    row = ["Demo", time.perf_counter() - start, peak, f"{score} of 200"]
    return ["", "Seconds", "Peak MB", "Greedy return"], [row]


def watch(agent: Any, marks: list[int]) -> Any:
    """Trains with checkpoints, and reads the memory at each mark and during one more save."""
    sizes = []
    with tempfile.TemporaryDirectory() as folder:
        for steps in marks:
            agent.train(steps, run_dir=folder, progress=False)
            sizes.append(megabytes())
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        agent.save(Path(folder, "agent.erl"))
    name = f"Buffer of {agent.config.buffer_size:,} steps, {agent.buffer.nbytes / 1e6:,.0f} MB"
    header = ["Resident MB at step", *(f"{steps:,}" for steps in marks), "Peak in a save"]
    return header, [[name, *sizes, megabytes("VmHWM")]]


def soak() -> Any:
    """Two million steps of the demo's task."""
    task, total = "episodic_rl/HiddenVelocityCartPole-v0", 2_000_000
    agent = erl.RecurrentDQN(task, seed=0, replay_ratio=1, schedule_steps=total, eval_every=100_000)
    return watch(agent, [total // 8, total // 4, total // 2, total * 3 // 4, total])


def flickering_pong() -> gym.Env:
    env = gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1))
    return FlickerObservation(env, 0.5)


def pong() -> Any:
    """The recurrent agent on flickering Pong, until its buffer has turned over twice."""
    fields = {"sequence_len": 40, "burn_in": 10, "batch_size": 4, "replay_ratio": 0.5}
    fields |= {"buffer_size": 15_000, "num_envs": 4, "eval_every": 0}
    return watch(erl.RecurrentDQN(flickering_pong, seed=0, **fields), [15_000, 30_000, 45_000])


if __name__ == "__main__":
    if "RACE_START" in os.environ:  # this is the fresh process of one measurement
        print(json.dumps(globals()[sys.argv[1]]()))
    else:
        for name in sys.argv[1:] or ("demo", "soak", "pong"):
            found = processes.run([__file__, name], processes.CORES[:2])
            tables.publish(name, tables.table(*found), tables.machine("jax"))
