"""Checks and times the accelerator path. It needs only jax, flax, optax, torch and gymnasium.

    python benchmarks/gpu.py

With no accelerator it emulates one on the CPU at small sizes, which only shows that it works.
A part that would begin after six minutes is left out, and says so.
"""

import os
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs some memory too
sys.path.append(str(Path(__file__).parent.parent))  # so that a bare clone is enough

import gymnasium as gym
import jax
import numpy as np
import torch
from harness import processes, tables
from timings import loops, updates

import episodic_rl as erl
from episodic_rl.actions import actions_of
from episodic_rl.algorithms.dqn import QLearning
from episodic_rl.kernels import Backend, cells, gated
from episodic_rl.kernels.backend import EMULATE
from episodic_rl.learners.compiling import jit
from episodic_rl.learners.feeds import DeviceFeed
from episodic_rl.learners.placement import Placement
from episodic_rl.learners.sizing import Draw
from episodic_rl.networks.model import Model

DEVICE, CPU = jax.devices()[0], jax.devices("cpu")[0]
SMALL = DEVICE.platform == "cpu"
TINY = {"adapt": False, "core": "gru", "hidden_size": 8, "action_memory": False} if SMALL else {}
LIMITS = {"highest": 1e-3, None: 5e-2}  # by default, a GPU's products keep only 10 bits
DEADLINE = 360
Rows = Iterator[list[Any]]


def judged(name: str, difference: float, limit: float) -> list[Any]:
    return [name, f"{difference:.0e}", "ok" if difference < limit else "WRONG"]


def filled(task: str) -> erl.RecurrentDQN:
    """Returns an untrained agent with random steps in its replay."""
    options = {"warmup_steps": 10**6, "buffer_size": 8_000, "sequence_len": 20, **TINY}
    with jax.default_device(CPU):
        return erl.RecurrentDQN(task, seed=0, **options).train(1_000, progress=False)


def kernels() -> Rows:
    yield ["Fused values and gradients", "Difference from the scan", ""]
    if not Placement(1).backend.fused:
        yield ["This card and JAX use the scan", "", ""]
        return
    for name, cell in (("GRU", cells.GRU), ("LSTM", cells.LSTM)):
        for width, steps in [(5, 9)] if SMALL else [(32, 200), (123, 37)]:
            found = gated.disagreement(cell, width, Placement(1).backend, 17, steps)
            yield judged(f"{name}, width {width}, {steps} steps", found, LIMITS["highest"])


def gradients() -> Rows:
    yield ["The default network's gradient", "Difference from the CPU", ""]
    tasks = {"Vectors": loops.TASK, "Pictures": "episodic_rl/PixelCatch-v0"}
    for name, task in list(tasks.items())[SMALL:]:
        env, agent = gym.make(task), filled(task)
        model = Model(agent.config, env.observation_space, actions_of(env.action_space), 20)
        noise = np.random.default_rng(0).normal(0, 0.02, model.params.size)  # no layer stays zero
        weights = model.initial._replace(params=model.initial.params + np.float32(noise))
        batch = agent.buffer.sample(4)
        inputs = (
            weights.params,
            QLearning(model).init(weights, 0),
            batch._replace(obs=[batch.obs], id=None),
        )

        def on(device: jax.Device, model: Model, inputs: Any = inputs) -> np.ndarray:
            gradient = jit(jax.grad(QLearning(model).loss, has_aux=True), device)
            return np.asarray(gradient(*jax.device_put(inputs, device))[0])

        expected = on(CPU, model)
        for precision, limit in list(LIMITS.items())[SMALL:]:
            with jax.default_matmul_precision(precision):
                found = on(DEVICE, model.using(Placement(1).backend))
            difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            yield judged(f"{name}, {precision or 'default'} precision", difference, limit)


def replay() -> Rows:
    yield ["Device replay", "Share of entries unlike the CPU's", ""]
    buffer, batches = filled(loops.TASK).buffer, []
    for placement in (Placement(1), Placement(1, CPU, Backend())):
        (feed := DeviceFeed(None, buffer, placement, Draw(4, 16), seed=0)).send()
        draw = jit(feed.replay.sample, placement.first)
        batches.append(jax.device_get(draw(feed.state, jax.random.key(0))[1]))
    unlike = jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).sum() / max(1, a.size), *batches))
    yield judged("64 rows", max(unlike), 1e-9)


def demo() -> Rows:
    yield ["The demo, from the start of its process", "Seconds", "Result"]
    flags = ["--total-steps", "1000", "--core", "none"] if SMALL else []
    runs = {
        f"{DEVICE.device_kind}, {cache} cache": {} for cache in ("present", "warm")[: 2 - SMALL]
    }
    for name, variables in (runs | {"CPU": {"JAX_PLATFORMS": "cpu", EMULATE: "0"}}).items():
        command = [sys.executable, f"{tables.ROOT}/examples/recurrent_dqn.py", *flags]
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables}
        start = time.perf_counter()
        printed = subprocess.check_output(command, env=variables, text=True)
        yield [name, time.perf_counter() - start, printed.splitlines()[-1].partition(": ")[2]]


def update_times() -> Rows:
    shape, where = (2, 20) if SMALL else (64, 1_000), "cuda" if torch.cuda.is_available() else "cpu"
    yield [f"Update of {shape[0]} × {shape[1]:,}", "ms", "LSTM ÷ this"]
    cores = {} if SMALL else {"The default": erl.RecurrentConfig()}
    cores |= {f"`{core}`": updates.plain(core) for core in ("lru", "lstm")[SMALL:]}
    calls: dict[str, Any] = {name: updates.Ours(config, *shape) for name, config in cores.items()}
    calls[lstm := f"torch's LSTM on {where}"] = updates.in_torch(torch.nn.LSTM, *shape, where)
    times = updates.milliseconds(calls)
    yield from ([name, ms, f"{times[lstm] / ms:.2f}×"] for name, ms in times.items())


def loop_rates() -> Rows:
    yield ["Loop", "Steps a second"]
    steps, seeds = (200, 2) if SMALL else (20_000, 64)
    fields = TINY | {"warmup_steps": steps, "log_every": steps} if SMALL else {}
    rate = loops.device_rate(steps, seeds, buffer_size=20_000, **fields)
    yield [f"`train_on_device`, seeds: {seeds}", rate]
    if not SMALL:
        os.environ["JAX_PLATFORMS"] = "cpu"  # for the process that is started next
        yield ["`RecurrentDQN` on one CPU core", processes.call("timings.loops:host_rate", steps)]


if __name__ == "__main__":
    os.environ[EMULATE] = str(int(SMALL))
    erl.enable_compilation_cache()
    print(f"On {DEVICE.device_kind}, with jax {jax.__version__} and torch {torch.__version__}.\n")
    wrong, began = False, time.perf_counter()
    for part in (kernels, gradients, replay, demo, update_times, loop_rates):
        if time.perf_counter() - began > DEADLINE:
            print(f"No time was left for {part.__name__}. Run it again: compiled code is kept.")
            continue
        try:
            header, *rows = part()
        except Exception:  # the other parts are still worth having
            traceback.print_exc()
            wrong = True
            continue
        print(tables.table(header, rows), flush=True)
        wrong |= any(row[-1] == "WRONG" for row in rows)
    sys.exit(f"{DEVICE.device_kind} failed, or gave a wrong result" if wrong else 0)
