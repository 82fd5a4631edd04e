"""Compiles updates for an H100 on a machine with no GPU, and counts their kernel launches.

    make launches
    make launches HLO=update.hlo   # only the first row, with its optimised HLO written there

A small update takes about as long as its launches do, so the count is a guide to its time.
"""

import argparse
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax
import numpy as np
import tables
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

import episodic_rl as erl
from episodic_rl.actions import actions_of
from episodic_rl.algorithms.update import QLearning
from episodic_rl.buffers.windows import Slots
from episodic_rl.kernels import Backend
from episodic_rl.learning.device_replay import DeviceReplay
from episodic_rl.learning.sizing import Layout
from episodic_rl.networks.model import Model

TASK = "episodic_rl/HiddenVelocityCartPole-v0"
GPU = Backend(parallel=True, fused="compiled")
UPDATES = {
    "The default update": (200, {}),
    "Longer rows": (2_000, {}),
    '`core="lstm"`': (200, {"core": "lstm"}),
}
# What XLA would ask the driver of an H100 SXM5.
CARD = {
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65_535,
    "block_dim_limit_z": 65_535,
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "device_memory_size": 84_942_979_072,
    "driver_version": '"13.0.0"',
    "fpus_per_core": 128,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3_352_320_000_000,
    "registers_per_block_limit": 65_536,
    "registers_per_core_limit": 65_536,
    "runtime_version": '"13.0.0"',
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "threads_per_warp": 32,
}
NO_LAUNCH = [
    "async-done",
    "bitcast",
    "constant",
    "copy-done",
    "get-tuple-element",
    "parameter",
    "tuple",
]


def compile_for_h100(function: Callable[..., Any], *shapes: Any) -> str:
    """Returns the optimised HLO of a function that may overwrite its first argument."""
    card = " ".join(f"{name}: {value}" for name, value in CARD.items())
    target = (
        f'gpu_device_info {{ {card} }} platform_name: "CUDA" '
        'dnn_version_info { major: 9 minor: 10 } device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    sharding = SingleDeviceSharding(topology.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes
    )
    return jax.jit(function, donate_argnums=0).lower(*shapes).compile().as_text()


def launches(hlo: str) -> int:
    """Counts the instructions of the entry computation that do work on the device."""
    entry = hlo[hlo.index("\nENTRY ") :].partition("\n}")[0]
    found = re.findall(r"^ +(?:ROOT )?%\S+ = .*?[\]})] ([a-z][a-z-]+)\(", entry, re.MULTILINE)
    if hidden := {"call", "conditional", "while"} & set(found):
        raise SystemExit(f"the program has {sorted(hidden)}, so it is not one straight sequence")
    return sum(name not in NO_LAUNCH for name in found)


def parts(length: int, fields: dict[str, Any]) -> tuple[Model, DeviceReplay, Any]:
    """Returns the demo's model as a GPU runs it, a replay that draws one batch, and its shapes."""
    config, env = erl.RecurrentConfig(**fields), gym.make(TASK)
    model = Model(config, env.observation_space, actions_of(env.action_space), length).using(GPU)
    layout = Layout.first(config, length, config.num_envs)
    carry_size = model.carry.size * layout.stores_carry
    share = config.buffer_size // config.num_envs
    replay = DeviceReplay(config.num_envs, share, length, 0, carry_size, layout.drawn_rows(model))
    scalars = (np.zeros(1, kind) for kind in ("i", "f", bool, "i"))
    slots = Slots([env.observation_space.sample()[None]], {}, *scalars)
    return model, replay, jax.eval_shape(replay.empty, slots)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hlo", type=Path, help="Compile only the first row, and write it here.")
    hlo_file, key, rows = parser.parse_args().hlo, jax.random.key(0), []

    def add(name: str, sizes: tuple[int, int], *arguments: Any) -> str:
        start, hlo = time.perf_counter(), compile_for_h100(*arguments)
        shape = f"{sizes[0]} × {sizes[1]:,}"
        rows.append([name, shape, launches(hlo), round(time.perf_counter() - start)])
        return hlo

    header = ["Compiled for an H100", "Rows × steps", "Launches", "Seconds to compile"]
    for name, (length, fields) in UPDATES.items():
        model, replay, held = parts(length, fields)
        state = (algorithm := QLearning(model)).init(model.initial, 0)._replace(memoryless=None)
        batch = jax.eval_shape(replay.sample, held, key)[1]
        hlo = add(name, (replay.rows, length), algorithm.update, state, batch, np.float32(0))
        if hlo_file:
            hlo_file.write_text(hlo)
            print(tables.table(header, rows))
            return
    model, replay, held = parts(200, {})
    draw = Layout.first(model.config, 200, model.config.num_envs).draw(model)
    windows = jax.eval_shape(lambda x: replay.windows(x, key, *draw[-2:]), held)
    second = QLearning(model.memoryless)
    state, shape = second.init(second.model.initial, 0), (draw.window_rows, draw.window_steps)
    add("The memoryless network's update", shape, second.update, state, windows, np.float32(0))
    add("Drawing from replay, once in four updates", (replay.rows, 200), replay.sample, held, key)
    tables.publish("launches", tables.table(header, rows), tables.machine("jax"))


if __name__ == "__main__":
    main()
