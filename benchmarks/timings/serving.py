"""Times the default network as a policy, as a batch of streams and in onnxruntime."""

import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np
import onnxruntime
from harness import tables

import episodic_rl as erl

CALLS, ROUNDS = 200, 150


def microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Times the calls in turn, and returns each one's median."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times[name].append(1e6 * (time.perf_counter() - start) / CALLS)
    return {name: statistics.median(each) for name, each in times.items()}


def compared() -> list[str]:
    agent = erl.RecurrentDQN("episodic_rl/PassiveTMaze-v0", seed=0)
    policy = agent.train(20_000, progress=False).policy()
    if agent.metrics["memory_helps"] < 0.5:
        raise SystemExit("this policy has no memory, so its times would flatter")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        policy.export(path := f"{folder}/policy.onnx")
        session = onnxruntime.InferenceSession(path, options)
    one, many = policy.batch(1), policy.batch(64)
    obs, rewards = np.zeros((64, *policy.observation_space.shape), "f"), np.ones(64, "f")
    feed = {"obs": obs[:1], "prev_action": np.zeros(1, np.int64), "prev_reward": rewards[:1]}
    feed |= {"is_first": np.zeros(1, bool), "carry": one.carry}
    times = microseconds(
        {
            "`policy.act`": lambda: policy.act(obs[0], 1.0),
            "A tick of one stream": lambda: one.act(obs[:1], rewards[:1]),
            "A tick of 64 streams": lambda: many.act(obs, rewards),
            "One step in onnxruntime": lambda: session.run(None, feed),
        }
    )
    rows = [[name, x, f"{x / times['`policy.act`']:.2f}×"] for name, x in times.items()]
    header = ["A policy for the T-maze, on one core", "µs", "Against `policy.act`"]
    return [tables.table(header, rows), tables.machine("jax", "onnxruntime")]
