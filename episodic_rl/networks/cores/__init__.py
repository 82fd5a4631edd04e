"""Memory cores. Each is one module here and one line in `config.CORES`."""

import importlib
from typing import Any

from episodic_rl.config import CORES, RecurrentConfig
from episodic_rl.kernels import Backend


def build(config: RecurrentConfig, horizon: int, backend: Backend) -> list[dict[str, Any]]:
    """Returns each layer's unbound cores, by the names under which they are saved."""
    if not isinstance(config.core, str):
        return [{f"core_{level}": config.core} for level in range(config.depth)]
    names = config.core.split("+")
    width = max(1, config.hidden_size // len(names))
    row = []
    for name in names:
        module, _, attribute = CORES[name].partition(".")
        core = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        row.append(core(width, config.memory_size, horizon, backend, parent=None))
    return [
        {f"{name}_{level}_{place}": core for place, (name, core) in enumerate(zip(names, row))}
        for level in range(config.depth)
    ]
