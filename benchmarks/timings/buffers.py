"""Times the buffers beside their peers and a bare NumPy floor.

The contenders for a row take turns in short rounds, and each figure is the median over the rounds
of the process's CPU time for one call.
"""

import functools
import gc
import itertools
import logging
import os
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import cpprb
import flashbax
import jax
import numpy as np
import torch
from gymnasium import spaces
from harness import tables
from stable_baselines3.common.buffers import ReplayBuffer
from tensordict import TensorDict
from torchrl import data as torchrl

from episodic_rl.buffers import EpisodicBuffer, FrameStackBuffer, TransitionBuffer

STEPS, FRAMES, LENGTH = 100_000, 20_000, 200
ROUNDS, ROUND_SECONDS = 21, 0.02
VECTOR = spaces.Box(-np.inf, np.inf, (16,), np.float32)
FRAME = spaces.Box(0, 255, (84, 84), np.uint8)
ACTIONS = spaces.Discrete(4)
ROWS = {
    "add": "`add`, one step",
    "sample": "`sample(256)` transitions",
    "prioritised": "Prioritised `sample(256)` and update",
    "episodes": "`sample(32)` episodes of 200 steps",
    "stacks": "`sample(32)` stacks of 4 × 84 × 84",
}
Calls = dict[str, Callable[[], Any]]

rng = np.random.default_rng(0)
OBS, ERRORS = rng.random(16, np.float32), rng.random(256) + 0.1


def steps(count: int) -> dict[str, np.ndarray]:
    """Episodes of 200 steps, as the peers take them."""
    return {
        "obs": rng.random((count, 16), np.float32),
        "action": rng.integers(4, size=count),
        "reward": rng.random(count, np.float32),
        "terminated": np.arange(count) % LENGTH == LENGTH - 1,
    }


@functools.cache
def frames() -> np.ndarray:
    """One episode of frames."""
    return rng.integers(256, size=(LENGTH + 1, 84, 84), dtype=np.uint8)


def filled(cls: Any, count: int, space: spaces.Box = VECTOR, **arguments: Any) -> Any:
    """One of our buffers that holds `count` steps, and whose ring has wrapped around."""
    buffer = cls(count + count // LENGTH + 1, space, ACTIONS, seed=0, **arguments)
    episode = steps(LENGTH + 1)
    obs = episode["obs"] if space is VECTOR else frames()
    for _ in range(count // LENGTH + 1):
        buffer.add_episode(obs, episode["action"][1:], episode["reward"][1:], True)
    return buffer


def ours(count: int) -> Calls:
    written, plain = filled(TransitionBuffer, count), filled(TransitionBuffer, count)
    prioritised = filled(TransitionBuffer, count, prioritized=True)
    episodic = filled(EpisodicBuffer, count, sequence_len=LENGTH)
    written.start(OBS)
    return {
        "add": lambda: written.add(1, OBS, 0.5, False, False),
        "sample": lambda: plain.sample(256),
        "prioritised": lambda: prioritised.update_priorities(prioritised.sample(256).id, ERRORS),
        "episodes": lambda: episodic.sample(32),
    }


def floor(count: int) -> Calls:
    """The copies alone: no checks, no episode ends, no wrap-around."""
    obs, action, reward, terminated = columns = list(steps(count + 1).values())
    slots = itertools.cycle(range(count))
    episodes = [c[:-1].reshape(-1, LENGTH, *c.shape[1:]) for c in columns]

    def add() -> None:
        at = next(slots)
        obs[at], action[at], reward[at], terminated[at] = OBS, 1, 0.5, False

    def sample() -> Any:
        at = (rng.random(256) * count).astype(np.intp)
        return [column.take(at, axis=0) for column in columns], obs.take(at + 1, axis=0)

    def sample_episodes() -> Any:
        at = (rng.random(32) * (count // LENGTH)).astype(np.intp)
        return [column.take(at, axis=0) for column in episodes]

    return {"add": add, "sample": sample, "episodes": sample_episodes}


def with_sb3() -> Calls:
    buffer = ReplayBuffer(STEPS, VECTOR, ACTIONS, device="cpu")
    step = OBS[None], OBS[None], np.array([1]), np.array([0.5]), np.array([False]), [{}]
    for _ in range(STEPS):
        buffer.add(*step)
    return {"add": lambda: buffer.add(*step), "sample": lambda: buffer.sample(256)}


def with_cpprb() -> Calls:
    fields = {"obs": {"shape": 16}, "action": {"dtype": np.int64}, "reward": {}, "terminated": {}}
    fields["next_obs"] = fields["obs"].copy()
    plain = cpprb.ReplayBuffer(STEPS, fields)
    prioritised = cpprb.PrioritizedReplayBuffer(STEPS, fields)
    data = steps(STEPS)
    for buffer in (plain, prioritised):
        buffer.add(**data, next_obs=data["obs"])
    return {
        "add": lambda: plain.add(obs=OBS, action=1, reward=0.5, terminated=False, next_obs=OBS),
        "sample": lambda: plain.sample(256),
        "prioritised": lambda: prioritised.update_priorities(
            prioritised.sample(256)["indexes"], ERRORS
        ),
    }


def with_flashbax() -> Calls:
    """Jitted, with the state donated, the key split inside, and inputs already on the device."""
    data = steps(STEPS)
    step = jax.device_put({name: column[0] for name, column in data.items()})
    errors = jax.device_put(ERRORS)
    flat = flashbax.make_flat_buffer(STEPS, 256, 256, add_sequences=True)
    single = flashbax.make_flat_buffer(STEPS, 256, 256)
    tree = flashbax.make_prioritised_flat_buffer(STEPS, 256, 256, add_sequences=True)
    rows = flashbax.make_trajectory_buffer(1, 32, LENGTH, LENGTH, LENGTH, STEPS)

    def looping(function: Callable[..., Any], state: Any, *fixed: Any) -> Callable[[], None]:
        jitted = jax.jit(function, donate_argnums=0)

        def call() -> None:
            nonlocal state
            state, _ = jax.block_until_ready(jitted(state, *fixed))

        return call

    def sampling(buffer: Any, data: Any) -> Callable[[], None]:
        def sample(key: Any, state: Any) -> Any:
            key, own = jax.random.split(key)
            return key, buffer.sample(state, own)

        return looping(sample, jax.random.PRNGKey(0), jax.jit(buffer.add)(buffer.init(step), data))

    def reprioritise(carried: Any, errors: Any) -> Any:
        key, own = jax.random.split(carried[0])
        batch = tree.sample(carried[1], own)
        return (key, tree.set_priorities(carried[1], batch.indices, errors)), batch

    prioritised = jax.random.PRNGKey(0), jax.jit(tree.add)(tree.init(step), data)
    return {
        "add": looping(lambda state, new: (single.add(state, new), None), single.init(step), step),
        "sample": sampling(flat, data),
        "prioritised": looping(reprioritise, prioritised, errors),
        "episodes": sampling(rows, {name: column[None] for name, column in data.items()}),
    }


def with_torchrl() -> Calls:
    columns = steps(STEPS)
    data = TensorDict(columns | {"next_obs": columns["obs"]}, [STEPS])

    def make(data: TensorDict, **arguments: Any) -> Any:
        buffer = torchrl.ReplayBuffer(storage=torchrl.LazyTensorStorage(len(data)), **arguments)
        buffer.extend(data)
        return buffer

    plain, step, errors = make(data), data[0], torch.tensor(ERRORS)
    episodic = make(data.exclude("next_obs").reshape(-1, LENGTH))  # an episode an item: no slicing
    calls = {
        "add": lambda: plain.add(step),
        "sample": lambda: plain.sample(256),
        "episodes": lambda: episodic.sample(32),
    }
    try:
        prioritised = make(data, sampler=torchrl.PrioritizedSampler(STEPS, 0.6, 0.4))
    except RuntimeError as error:  # its compiled tree loads only beside the matching torch
        print(f"Left out torchrl's prioritised buffer: {error}\n")
        return calls
    return calls | {
        "prioritised": lambda: prioritised.update_priority(
            prioritised.sample(256, return_info=True)[1]["index"], errors
        )
    }


def our_stacks() -> Callable[[], Any]:
    return functools.partial(filled(FrameStackBuffer, FRAMES, FRAME).sample, 32)


def sb3_stacks() -> Callable[[], Any]:
    buffer = ReplayBuffer(FRAMES, spaces.Box(0, 255, (4, 84, 84), np.uint8), ACTIONS, device="cpu")
    stack = frames()[None, :4]
    for _ in range(FRAMES):
        buffer.add(stack, stack, np.array([1]), np.array([0.5]), np.array([False]), [{}])
    return lambda: buffer.sample(32)


def cpprb_stacks(compress: bool) -> Callable[[], Any]:
    fields = {"obs": {"shape": (84, 84, 4), "dtype": np.uint8}, "action": {}, "reward": {}}
    if compress:
        buffer = cpprb.ReplayBuffer(FRAMES, fields, next_of="obs", stack_compress="obs")
    else:
        buffer = cpprb.ReplayBuffer(FRAMES, fields | {"next_obs": fields["obs"].copy()})
    stacks = np.lib.stride_tricks.sliding_window_view(frames()[np.arange(LENGTH + 4) % 9], 4, 0)
    for _ in range(FRAMES // LENGTH):
        zeros = np.zeros(LENGTH)
        buffer.add(obs=stacks[:-1], next_obs=stacks[1:], action=zeros, reward=zeros)
        buffer.on_episode_end()
    return lambda: buffer.sample(32)


def floor_stacks() -> Callable[[], Any]:
    held = np.concatenate([frames()[1:]] * (FRAMES // LENGTH))

    def sample() -> Any:
        at = (rng.random((32, 1)) * (FRAMES - 4)).astype(np.intp) + np.arange(4)
        return held.take(at, axis=0), held.take(at + 1, axis=0)

    return sample


def resident_bytes() -> float:
    gc.collect()
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except FileNotFoundError:
        return float("nan")


def race(calls: Calls) -> dict[str, float]:
    """Returns each contender's microseconds a call."""

    def clock(call: Callable[[], Any], repeats: int) -> float:
        start = time.process_time()
        for _ in range(repeats):
            call()
        return (time.process_time() - start) / repeats

    for call in calls.values():
        clock(call, 5)  # compiles
    repeats = {name: int(ROUND_SECONDS / clock(call, 20)) + 1 for name, call in calls.items()}
    rounds = [{name: clock(calls[name], repeats[name]) for name in calls} for _ in range(ROUNDS)]
    return {name: 1e6 * statistics.median(each[name] for each in rounds) for name in calls}


def compared() -> list[str]:
    jax.config.update("jax_platforms", "cpu")
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="flashbax")  # about its own arguments
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    peers = {
        "stable-baselines3": with_sb3(),
        "cpprb": with_cpprb(),
        "flashbax": with_flashbax(),
        "torchrl": with_torchrl(),
    }
    large = {"ours, large": ours(10 * STEPS), "floor, large": floor(10 * STEPS)}
    contenders = {"ours": ours(STEPS), **peers, "floor": floor(STEPS), **large}
    times = {
        row: race({name: calls[row] for name, calls in contenders.items() if row in calls})
        for row in ROWS
        if row != "stacks"
    }

    builders = {
        "ours": our_stacks,
        "stable-baselines3": sb3_stacks,
        "cpprb": functools.partial(cpprb_stacks, False),
        "cpprb, compressed": functools.partial(cpprb_stacks, True),
        "floor": floor_stacks,
    }
    stacks, memory = {}, {}
    frames()
    for name, build in builders.items():
        before = resident_bytes()
        stacks[name] = build()
        memory[name] = (resident_bytes() - before) / FRAMES
    times["stacks"] = race(stacks)

    names = ["ours", *peers, "floor"]
    rows = []
    for row, found in times.items():
        fastest = min(cost for name, cost in found.items() if name.split(",")[0] in peers)
        rows.append([ROWS[row], *map(found.get, names), f"{fastest / found['ours']:.2f}×"])
    speed = tables.table(["Microseconds a call", *names, "Fastest peer ÷ ours"], rows)
    stacked = tables.table(
        ["Frame stacks", *builders],
        [["Microseconds a call", *times["stacks"].values()], ["Bytes a step", *memory.values()]],
    )
    names = ["ours", "ours, large", "floor", "floor, large"]
    growth = tables.table(
        ["Microseconds a call", *(name.replace("large", "10 × capacity") for name in names)],
        [[ROWS[row], *map(found.get, names)] for row, found in times.items() if row != "stacks"],
    )
    machine = tables.machine("numpy", "jax", "torch", *peers)
    return [speed, stacked, growth, machine]
