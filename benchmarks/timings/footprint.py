"""The time and memory of the demo, and of a long run. Linux only."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import tables

import episodic_rl as erl


def megabytes(name: str = "VmRSS") -> float:
    """Returns the process's resident memory now, or with "VmHWM" its peak."""
    lines = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(lines[name].split()[0]) * 1024 / 1e6


def demo() -> list[str]:
    """`examples/recurrent_dqn.py`, as it comes, with nothing compiled yet."""
    start = time.perf_counter()
    command = [sys.executable, tables.ROOT / "examples/recurrent_dqn.py"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    score = printed.rpartition("Final evaluation: return ")[2].split()[0]
    row = ["Demo", time.perf_counter() - start, peak, f"{score} of 200"]
    return [tables.table(["", "Seconds", "Peak MB", "Greedy return"], [row]), tables.machine("jax")]


def watch(agent: Any, marks: list[int]) -> list[str]:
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
    return [tables.table(header, [[name, *sizes, megabytes("VmHWM")]]), tables.machine("jax")]


def soak() -> list[str]:
    """Two million steps of the demo's task."""
    task, total = "episodic_rl/HiddenVelocityCartPole-v0", 2_000_000
    agent = erl.RecurrentDQN(task, seed=0, replay_ratio=1, schedule_steps=total, eval_every=100_000)
    return watch(agent, [total // 8, total // 4, total // 2, total * 3 // 4, total])
