"""Memory cores. Each is one module here and one line in `config.CORES`."""

import importlib
from collections.abc import Sequence
from typing import TypedDict

from episodic_rl.arrays import Saved
from episodic_rl.config import CORES, MemoryConfig
from episodic_rl.kernels import Backend
from episodic_rl.networks.cores.base import Core


class CoreRecord(TypedDict):
    """A built-in core, as a file records it."""

    name: str
    version: int
    sizes: Saved


def resolve(config: MemoryConfig, horizon: int) -> list[CoreRecord]:
    """Returns the built-in cores that the settings name, which share the width."""
    names = config.core.split("+") if isinstance(config.core, str) else []
    records: list[CoreRecord] = []
    for name in names:
        kind, width = _class(name), max(1, config.hidden_size // len(names))
        sizes = {"width": width, **kind.sizes(config.memory_size, horizon)}
        records.append({"name": name, "version": kind.VERSION, "sizes": sizes})
    return records


def is_known(record: CoreRecord) -> bool:
    """Whether this release can build a recorded core."""
    return record["name"] in CORES and record["version"] <= _class(record["name"]).VERSION


def build(
    config: MemoryConfig, records: Sequence[CoreRecord], horizon: int, backend: Backend
) -> list[dict[str, Core]]:
    """Returns each layer's unbound cores, by the names under which they are saved."""
    if not isinstance(config.core, str):
        return [{f"core_{level}": config.core} for level in range(config.depth)]  # type: ignore[dict-item]
    row = [
        (r["name"], _class(r["name"])(horizon, backend, **r["sizes"], parent=None)) for r in records
    ]
    return [
        {f"{name}_{level}_{place}": core for place, (name, core) in enumerate(row)}
        for level in range(config.depth)
    ]


def _class(name: str) -> type[Core]:
    module, _, attribute = CORES[name].partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
