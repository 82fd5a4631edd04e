"""Checks and times the accelerator path.

    python benchmarks/gpu.py [PART]...

It needs torch, popgym and minigrid. With no accelerator it emulates one on the CPU at small sizes,
which only shows that it works.
"""

import functools
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs some memory too
sys.path.append(str(Path(__file__).parent.parent))  # so that a bare clone is enough

import jax
import numpy as np
import torch
from experiments import suite
from harness import processes, tables
from harness.records import figure
from tasks.suite import CONTINUOUS_TUNING, TUNING, Task
from timings import loops, updates

import episodic_rl as erl
from episodic_rl.kernels import Backend, cells, gated
from episodic_rl.kernels.backend import EMULATE
from episodic_rl.learners.compiling import jit
from episodic_rl.learners.feeds import DeviceFeed
from episodic_rl.learners.placement import Placement
from episodic_rl.learners.sizing import Draw

DEVICE, CPU = jax.devices()[0], jax.devices("cpu")[0]
SMALL = DEVICE.platform == "cpu"
TINY = {"hidden_size": 8} if SMALL else {}
LIMITS = {"highest": 1e-3, None: 5e-2}  # by default, a GPU's products keep only 10 bits
PICTURES = "episodic_rl/PixelCatch-v0"
LOOPS = {
    "The demo's task": (40_000, loops.TASK),
    "PixelCatch": (8_000, PICTURES),
    "`RecurrentSAC` on Pendulum": (4_000, "Pendulum-v1"),
}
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
    tasks = {"Vectors": loops.TASK, "Pictures": PICTURES}
    for name, task in list(tasks.items())[SMALL:]:
        agent = filled(task)
        algorithm, state = agent.run.learner.algorithm, jax.device_get(agent.run.learner.learned)
        noise = np.random.default_rng(0).normal(0, 0.02, state.params.size)  # no layer stays zero
        batch = agent.buffer.sample(4)
        inputs = state.params + np.float32(noise), state, batch._replace(obs=[batch.obs], id=None)

        def on(device: jax.Device, algorithm: Any, inputs: Any = inputs) -> np.ndarray:
            gradient = jit(jax.grad(algorithm.loss, has_aux=True), device)
            return np.asarray(gradient(*jax.device_put(inputs, device))[0])

        expected = on(CPU, algorithm)
        for precision, limit in list(LIMITS.items())[SMALL:]:
            with jax.default_matmul_precision(precision):
                found = on(DEVICE, algorithm.using(Placement(1).backend))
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


def update() -> Rows:
    shape, where = (2, 20) if SMALL else (64, 1_000), "cuda" if torch.cuda.is_available() else "cpu"
    yield [f"Update of {shape[0]} × {shape[1]:,}", "ms", "LSTM ÷ this"]
    cores = {"The default": erl.RecurrentConfig(**TINY)}
    cores |= {f"`{core}`": updates.plain(core) for core in (() if SMALL else ("lru", "lstm"))}
    calls: dict[str, Any] = {name: updates.Ours(config, *shape) for name, config in cores.items()}
    calls[lstm := f"torch's LSTM on {where}"] = updates.in_torch(torch.nn.LSTM, *shape, where)
    times = updates.milliseconds(calls)
    yield from ([name, ms, f"{times[lstm] / ms:.2f}×"] for name, ms in times.items())


def loop() -> Rows:
    """Each rate has a process of its own, which may use every core."""
    yield ["Steps a second", "With the GPU", "Without", "Ratio"]
    for name, (steps, task) in {} if SMALL else LOOPS.items():
        timed = functools.partial(processes.call, "timings.loops:host_rate", steps, task)
        with mock.patch.dict(os.environ, JAX_PLATFORMS="cpu"):
            without = timed(cores=processes.CORES)
        yield [name, rate := timed(cores=processes.CORES), without, f"{rate / without:.1f}×"]
    steps, seeds = (200, 2) if SMALL else (20_000, 64)
    fields = TINY | {"warmup_steps": steps, "log_every": steps} if SMALL else {}
    rate = loops.device_rate(steps, seeds, buffer_size=20_000, **fields)
    yield [f"`train_on_device`, seeds: {seeds}", rate, "", ""]


def learning() -> Rows:
    """Trains on those tasks of the suite's tuning halves that need no physics engine."""
    yield ["Return", "Steps", "Random", "On the GPU", "On a CPU"]
    families = [*TUNING.items(), *CONTINUOUS_TUNING.items()]
    tasks = [task for name, each in families if name not in ("Box2D", "MuJoCo") for task in each]

    def row(task: Task, core: int) -> list[Any]:
        run = suite.runs(task, suite.CURRENT)[0] | ({"steps": 100} if SMALL else {})
        found = processes.call("experiments.suite:train", run, cores=[core])["return"]
        on_cpu = ", ".join(map(figure, suite.returns(task, suite.CURRENT)))
        return [task.name, run["steps"], figure(suite.scale(task)[0]), figure(found), on_cpu]

    yield from processes.on_each_core(row, tasks[4:5] if SMALL else tasks)


PARTS = {x.__name__: x for x in (kernels, gradients, replay, demo, update, loop, learning)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    os.environ[EMULATE] = str(int(SMALL))
    erl.enable_compilation_cache()
    print(f"On {DEVICE.device_kind}. {tables.machine('jax', 'torch')}")
    wrong = False
    for name in sys.argv[1:] or PARTS:
        try:
            header, *rows = PARTS[name]()
        except Exception:  # the other parts are still worth having
            traceback.print_exc()
            wrong = True
            continue
        print(tables.table(header, rows), flush=True)
        wrong |= any(row[-1] == "WRONG" for row in rows)
    sys.exit(f"{DEVICE.device_kind} failed, or gave a wrong result" if wrong else 0)
