"""Where our own time and memory go. Each part has the machine to itself, so keep that quiet."""

import statistics
import tempfile

from harness import processes, tables
from harness.records import Records, Run

RECORDS = Records("speed", alone=True)
# Each part's function, which returns tables as text, and its number of cores.
PARTS = {
    "host": ("experiments.speed:host", 2),
    "update": ("timings.updates:on_cpu", 1),
    "device": ("timings.loops:compared", 1),
    "serving": ("timings.serving:compared", 1),
    "live": ("timings.live:replies", 2),
    "demo": ("timings.footprint:demo", 2),
    "soak": ("timings.footprint:soak", 2),
    "buffers": ("timings.buffers:compared", 1),
}
TURNS = 5


def start_up() -> str:
    with tempfile.TemporaryDirectory() as cache:
        processes.call("timings.host:first_update", cache=cache)
        starts = ("imports", None), ("first_update", None), ("first_update", cache)
        turns = [
            [processes.call(f"timings.host:{name}", cache=kept) for name, kept in starts]
            for _ in range(TURNS)
        ]
    seconds = list(map(statistics.median, zip(*turns)))
    names = "`import jax, flax, optax`", "First updates, cold", "First updates, warm cache"
    rows = [[name, x, f"{x / seconds[0]:.2f}×"] for name, x in zip(names, seconds)]
    return tables.table(["From the start of the process to", "Seconds", "Against imports"], rows)


def overhead() -> str:
    shares = processes.call("timings.host:shares").values()
    header = ["Steady state", "Vector env's step", "Jitted acting", "Jitted updates", "All else"]
    cells = [f"{share:.1%}" for share in (*shares, 1 - sum(shares))]
    return tables.table(header, [["Share of the time", *cells]])


def second_core() -> str:
    turns = [
        [processes.call("timings.host:rate", cores=processes.CORES[:n]) for n in (1, 2)]
        for _ in range(TURNS)
    ]
    one, two = map(statistics.median, zip(*turns))
    row = ["Steps a second", one, two, f"{two / one:.2f}×"]
    return tables.table(["Steady state", "One core", "Two cores", "Ratio"], [row])


def host() -> list[str]:
    return [start_up(), overhead(), second_core(), tables.machine("jax", "flax")]


def stages() -> list[list[Run]]:
    return [[{"part": part} for part in PARTS]]


def measure(run: Run) -> Run:
    function, cores = PARTS[run["part"]]
    return {"tables": processes.call(function, cores=processes.CORES[:cores])}


def draw() -> None:
    for run in RECORDS.of(*stages()):
        tables.publish(run["part"], *run["tables"])
