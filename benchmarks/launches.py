"""Compiles a round of updates for NVIDIA's cards on a machine with none, and counts its launches.

    make launches                  # every card
    make launches CARD=8.6         # one, by its compute capability
    make launches HLO=round.hlo    # only the default agent, with its optimised HLO written there

A small update takes about as long as its launches do, so the count is a guide to its time.
"""

import argparse
import dataclasses
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from harness import tables
from jax.experimental import topologies
from jax.experimental.mosaic.gpu import core, utils
from jax.sharding import Mesh, SingleDeviceSharding

import episodic_rl as erl
from episodic_rl.kernels import Backend
from episodic_rl.learners.compiling import jit
from episodic_rl.learners.feeds import DeviceFeed


class Card(NamedTuple):
    """What XLA would ask the driver, from NVIDIA's data sheets."""

    name: str
    multiprocessors: int
    threads: int  # on each multiprocessor, as are the next two
    float_units: int
    shared_kb: int
    ghz: float
    l2_mb: int
    gb: int
    gb_per_second: int


CARDS = {
    "7.5": Card("T4", 40, 1_024, 64, 64, 1.59, 4, 16, 320),
    "8.0": Card("A100", 108, 2_048, 64, 164, 1.41, 40, 40, 1_555),
    "8.6": Card("RTX 3090", 82, 1_536, 128, 100, 1.7, 6, 24, 936),
    "8.9": Card("RTX 4090", 128, 1_536, 128, 100, 2.52, 72, 24, 1_008),
    "9.0": Card("H100", 132, 2_048, 128, 228, 1.98, 50, 80, 3_352),
}
POLE = "episodic_rl/HiddenVelocityCartPole-v0"
AGENTS = {
    "The default": lambda: erl.RecurrentDQN(POLE),
    "SAC": lambda: erl.RecurrentSAC("Pendulum-v1"),
    '`core="lstm"`': lambda: erl.RecurrentDQN(POLE, core="lstm"),
}
MOST_LAUNCHES = 300  # of a default update
NO_LAUNCH = {"bitcast", "constant", "get-tuple-element", "parameter", "tuple"}


def absent_device(capability: str) -> jax.Device:
    """Returns a device that can be compiled for, but not run on."""
    card, (major, minor) = CARDS[capability], map(int, capability.split("."))
    features = "feature_extension: ACCELERATED_FEATURES" * (major == 9)
    facts = {
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 65_535,
        "block_dim_limit_z": 65_535,
        "clock_rate_ghz": card.ghz,
        "core_count": card.multiprocessors,
        "cuda_compute_capability": f"{{ major: {major} minor: {minor} {features} }}",
        "device_memory_size": card.gb * 2**30,
        "driver_version": '"13.0.0"',
        "fpus_per_core": card.float_units,
        "l2_cache_size": card.l2_mb * 2**20,
        "memory_bandwidth": card.gb_per_second * 10**9,
        "registers_per_block_limit": 65_536,
        "registers_per_core_limit": 65_536,
        "runtime_version": '"13.0.0"',
        "shared_memory_per_block": 48 * 1024,
        "shared_memory_per_block_optin": (card.shared_kb - (major > 7)) * 1024,
        "shared_memory_per_core": card.shared_kb * 1024,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": card.threads,
        "threads_per_warp": 32,
    }
    described = " ".join(f"{name}: {value}" for name, value in facts.items())
    target = (
        f'gpu_device_info {{ {described} }} platform_name: "CUDA" '
        f'dnn_version_info {{ major: 9 minor: 10 }} device_description_str: "{card.name}"'
    )
    # Mosaic asks JAX's default device, which here is the CPU, and would then assume an H100.
    core._infer_arch = utils._infer_arch = lambda: (major, minor)  # noqa: SLF001
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    return topology.devices[0]


def compile_round(agent: Any, device: jax.Device) -> tuple[str, Any]:
    """Returns the optimised HLO of what the agent would run on that device, and what it draws."""
    learner, backend = agent.run.learner, Backend.of(Mesh(np.array([device]), ("rows",)))
    algorithm = learner.algorithm.using(dataclasses.replace(backend, device=None))
    draw = learner.layout.draw(algorithm.model)
    feed = DeviceFeed(algorithm, learner.buffer, learner.device, draw, seed=0)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=SingleDeviceSharding(device)),
        (learner.learned, feed.state, np.float32(0), learner.learned.shares),
    )
    program = jit(feed.sample_and_learn, device, donate_argnums=0)
    return program.lower(*shapes).compile().as_text(), draw


class Launches:
    """Counts the instructions of a program that do work on the device. A loop's count each trip."""

    def __init__(self, hlo: str) -> None:
        self._bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{$(.*?)^\}", hlo, re.M | re.S))
        self._entry = re.findall(r"^ENTRY %(\S+)", hlo, re.M)[0]

    def of_round(self) -> int:
        """Returns the launches of the whole program."""
        return self._count(self._entry)

    def of_update(self, updates: int) -> int:
        """Returns those of one trip of the outer loop that has so many."""
        loops = [self._loop(line) for op, line in self._steps(self._entry) if op == "while"]
        return max(self._count(body) for trips, body in loops if trips == updates)

    def _steps(self, name: str) -> list[tuple[str, str]]:
        lines = re.finditer(
            r"^ +(?:ROOT )?%\S+ = .*?[\]})] ([a-z-]+)\(.*", self._bodies[name], re.M
        )
        return [(line[1], line[0]) for line in lines]

    def _loop(self, line: str) -> tuple[int, str]:
        trips = re.findall(r'"known_trip_count":\{"n":"(\d+)', line)[0]
        return int(trips), re.findall(r"body=%([^,\s]+)", line)[0]

    def _count(self, name: str) -> int:
        total = 0
        for op, line in self._steps(name):
            if op == "while":
                trips, body = self._loop(line)
                total += trips * self._count(body)
            elif op == "call":
                total += self._count(re.findall(r"to_apply=%([^,\s]+)", line)[0])
            elif op == "conditional":
                raise SystemExit("the program has a conditional, which makes the host wait")
            else:
                total += op not in NO_LAUNCH and not op.endswith("-done")
        return total


def measure(capability: str, hlo_file: Path | None) -> list[list[Any]]:
    """Returns the rows of one card."""
    device, card, rows = absent_device(capability), f"{CARDS[capability].name} ({capability})", []
    for name, build in list(AGENTS.items())[: 1 if hlo_file else None]:
        agent, start = build(), time.perf_counter()
        hlo, draw = compile_round(agent, device)
        seconds, launches = round(time.perf_counter() - start), Launches(hlo)
        update, fused = launches.of_update(draw.updates), "mosaic_gpu" in hlo
        shape, kernel = f"{draw.rows} × {agent.buffer.sequence_len}", "yes" if fused else "no"
        rows.append([card, name, shape, kernel, update, launches.of_round(), seconds])
        print(*rows[-1], flush=True)
        if hlo_file:
            hlo_file.write_text(hlo)
        if "dynamic_slice_fusion" in hlo:
            raise SystemExit("cuBLAS would get a slice that may not be aligned, and refuse it")
        if name == "The default" and (fused or update > MOST_LAUNCHES):
            raise SystemExit(f"the default must be plain XLA, in {MOST_LAUNCHES} launches")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--card", choices=CARDS, help="A compute capability. Default: all.")
    parser.add_argument("--hlo", type=Path, help="Compile only the default, and write it here.")
    args = parser.parse_args()
    cards = [args.card or "9.0"] if args.card or args.hlo else CARDS
    # A process for each card, since Mosaic keeps the first one that it compiles for.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [row for card in cards for row in pool.submit(measure, card, args.hlo).result()]
    header = ["Card", "Agent", "Rows × steps", "Fused kernel", "Launches in an update"]
    print(tables.table([*header, "In a round", "Seconds to compile"], rows))


if __name__ == "__main__":
    main()
