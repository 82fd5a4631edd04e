"""Times us against the peers, and measures where our own time goes. Run it on a quiet machine.

    make peers
    python benchmarks/speed.py [race] [host] [update] [device]

Every contestant is a fresh process on one core, with no compiled code from earlier runs.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import processes
import tables
from peers.race import TASKS

HERE = Path(__file__).parent
MEMORAX = os.environ.get("MEMORAX_PYTHON", str(tables.ROOT / ".venv-memorax" / "bin" / "python"))
SEEDS, LIMIT = (10, 11, 12), 40
CONTESTANTS = {
    "episodic_rl": (sys.executable, "ours.py"),
    "RecurrentPPO": (sys.executable, "recurrent_ppo.py"),
    "TorchRL DQN": (sys.executable, "torchrl_dqn.py"),
    "memorax GRU": (MEMORAX, "memorax_pqn.py", "--core", "gru"),
    "memorax LRU": (MEMORAX, "memorax_pqn.py", "--core", "lru"),
}


def race() -> None:
    """Time to a greedy return of 0.95."""
    results: dict[tuple[str, str], list[dict[str, Any]]] = {}

    def run(job: tuple[int, str, str], core: int) -> None:
        seed, task, name = job
        earlier = results.setdefault((task, name), [])
        if sum(not result["solved"] for result in earlier) > len(SEEDS) // 2:
            return  # the median is over the limit whatever this seed does
        python, script, *flags = CONTESTANTS[name]
        command = [HERE / "peers" / script, task, "--seed", seed, "--limit", LIMIT, *flags]
        earlier.append({"seed": seed} | processes.run(command, [core], python))
        print(task, name, json.dumps(earlier[-1]), flush=True)

    processes.on_each_core(run, [(s, t, n) for s in SEEDS for t in TASKS for n in CONTESTANTS])
    rows, ratios = [], []
    for task in TASKS:
        medians, cells = [], []
        for name in CONTESTANTS:
            runs = sorted(results[task, name], key=lambda result: result["seed"])
            seconds = [result["seconds"] if result["solved"] else LIMIT for result in runs]
            medians.append(statistics.median(seconds))
            median, *each = (f"{s:.1f}" if s < LIMIT else "over" for s in (medians[-1], *seconds))
            cells.append(f"**{median}** ({', '.join(each)})")
        ratios.append(min(medians[1:]) / medians[0])
        rows.append([task, *cells, f"{ratios[-1]:.2f}×"])
    mean = f"**{statistics.geometric_mean(ratios):.2f}×**"
    rows.append(["Geometric mean", *[""] * len(CONTESTANTS), mean])
    tables.publish(
        "race",
        tables.table(["Seconds", *CONTESTANTS, "Best peer ÷ ours"], rows),
        tables.machine("jax", "torch", "sb3-contrib", "torchrl"),
    )


def host() -> None:
    """Start-up, and the steady state's overhead."""

    def measure(name: str, cache: str | None = None) -> Any:
        return processes.run([HERE / "host.py", name], cache=cache)

    with tempfile.TemporaryDirectory() as cache:
        measure("first_update", cache)
        rounds = [
            (measure("imports"), measure("first_update"), measure("first_update", cache))
            for _ in range(5)
        ]
    seconds = list(map(statistics.median, zip(*rounds)))
    names = ("`import jax, flax, optax`", "First updates, cold", "First updates, warm cache")
    starts = [[name, s, f"{s / seconds[0]:.2f}×"] for name, s in zip(names, seconds)]
    shares = measure("shares")
    rate = shares.pop("rate")
    cells = [f"{share:.1%}" for share in (*shares.values(), 1 - sum(shares.values()))]
    one, two = (processes.run([HERE / "host.py", "trained"], processes.CORES[:n]) for n in (1, 2))
    tables.publish(
        "host",
        tables.table(["From the start of the process to", "Seconds", "Against imports"], starts),
        tables.table(
            ["Steady state", "Vector env's step", "Jitted acting", "Jitted updates", "All else"],
            [[f"{rate:,.0f} steps/s", *cells]],
        ),
        tables.table(
            ["Seconds", "One core", "Two cores", "Ratio"],
            [["100,000 steps, cold", one, two, f"{one / two:.2f}×"]],
        ),
        tables.machine("jax", "flax"),
    )


def update() -> None:
    """One large update beside torch's, and how its cost grows."""
    found = processes.run([HERE / "updates.py"])
    tables.publish(
        "update", *(tables.table(*part) for part in found), tables.machine("jax", "torch")
    )


def device() -> None:
    """The whole loop on the device, against the host path."""
    found = processes.run([HERE / "loops.py"])
    tables.publish("device", tables.table(*found), tables.machine("jax"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (race, host, update, device)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(parts)}. Default: all.")
    for name in parser.parse_args().parts or parts:
        parts[name]()
