"""Checks and times the accelerator path. It needs only jax, flax, optax, torch and gymnasium.

    python benchmarks/gpu.py

With no accelerator it runs on the CPU at small sizes, which only shows that it works.
"""

import functools
import os
import sys
import time
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs some memory too
sys.path.append(str(Path(__file__).parent.parent))  # so that a bare clone is enough

import jax
import loops
import numpy as np
import tables
import torch
import updates

import episodic_rl as erl
from episodic_rl.recurrent import learner
from episodic_rl.recurrent.compiling import jit

DEVICE = jax.devices()[0]
SMALL = DEVICE.platform == "cpu"
CORES = ("lru", "gru") if SMALL else ("lru", "mingru", "gla", "attention", "gru", "lstm")
TINY = {"core": "mingru", "hidden_size": 16, "action_memory": False} if SMALL else {}


def disagreement(core: str) -> float:
    """Returns how far the accelerator's gradient is from the CPU's, as a share of its norm."""
    batch, gradients = updates.random_batch(4, 50), []
    for device, parallel in ((jax.devices("cpu")[0], False), (DEVICE, True)):
        model = updates.model_of(core, 50, parallel)
        noise = np.random.default_rng(0).normal(0, 0.02, model.params.size)  # no layer stays zero
        weights = model.initial._replace(params=model.initial.params + np.float32(noise))
        gradient = jit(jax.grad(learner.loss, has_aux=True), static_argnums=1)
        params, *rest = jax.device_put((weights.params, weights, batch), device)
        with jax.default_matmul_precision("highest"):
            gradients.append(np.asarray(gradient(params, model, *rest)[0]))
    return float(np.linalg.norm(gradients[1] - gradients[0]) / np.linalg.norm(gradients[0]))


def checks() -> str:
    rows = [[f"`{core}`", disagreement(core)] for core in CORES[: 1 if SMALL else None]]
    if wrong := [core for core, difference in rows if not difference < 1e-3]:
        raise SystemExit(f"{DEVICE.device_kind} disagrees with the CPU on {wrong}: {rows}")
    return tables.table(["Gradient", "Difference from CPU"], [[c, f"{d:.0e}"] for c, d in rows])


def demo() -> str:
    start, steps = time.perf_counter(), 2_000 if SMALL else 50_000
    agent = erl.RecurrentDQN(loops.TASK, seed=0, **TINY).train(steps, progress=False)
    row = [f"{steps:,} steps", time.perf_counter() - start, agent.evaluate().mean]
    return tables.table(["Demo", "Seconds", "Greedy return"], [row])


def update_times() -> str:
    shape, where = (2, 20) if SMALL else (64, 1_000), "cuda" if torch.cuda.is_available() else "cpu"
    calls: dict[str, Any] = {f"`{core}`": updates.Ours(core, *shape) for core in CORES}
    calls[lstm := f"torch's LSTM on {where}"] = updates.in_torch(torch.nn.LSTM, *shape, where)
    times = updates.milliseconds(calls)
    rows = [[name, ms, f"{times[lstm] / ms:.2f}×"] for name, ms in times.items()]
    return tables.table([f"Update of {shape[0]} × {shape[1]:,}", "ms", "LSTM ÷ this"], rows)


def loop_rates() -> str:
    steps = 1_000 if SMALL else 20_000
    host = functools.partial(loops.host_rate, steps, **TINY)
    rows = [[f'`replay="{where}"`', host(replay=where)] for where in ("host", "device")]
    for seeds in (2,) if SMALL else (1, 64):
        rate = loops.device_rate(steps, seeds, buffer_size=20_000, **TINY)
        rows.append([f"`train_on_device`, seeds: {seeds}", rate])
    return tables.table(["Loop", "Steps a second"], rows)


if __name__ == "__main__":
    erl.enable_compilation_cache()
    print(f"On {DEVICE.device_kind}, with jax {jax.__version__} and torch {torch.__version__}.\n")
    for part in (checks, demo, update_times, loop_rates):
        print(part(), flush=True)
