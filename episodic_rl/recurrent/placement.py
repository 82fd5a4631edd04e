"""Which devices learn, and how arrays get to and from them."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class Placement:
    """A mesh of `count` devices from every process. State is replicated and rows are shared out."""

    def __init__(self, count: int) -> None:
        if count > jax.local_device_count():
            raise ValueError(
                f"devices is {count}, but JAX sees {jax.local_device_count()} here; lower it, or "
                "check that JAX was installed with support for your accelerator"
            )
        processes = range(jax.process_count())
        devices = [device for index in processes for device in jax.local_devices(index)[:count]]
        mesh = Mesh(np.array(devices), ("rows",))
        self.first = jax.local_devices()[0]
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._by_row = NamedSharding(mesh, PartitionSpec(None, "rows"))
        self.shardings = (self._replicated, self._replicated)

    def __str__(self) -> str:
        count, kind = self._replicated.num_devices, self.first.device_kind
        name = kind if kind == self.first.platform else f"{self.first.platform} ({kind})"
        return name if count == 1 else f"{count} × {name}"

    def replicate(self, tree: Any) -> Any:
        """Puts a copy of host arrays on every device. Every process must pass equal values."""
        return self._put(jax.tree.map(np.array, tree), self._replicated)

    def share_rows(self, batches: Any) -> Any:
        """Splits this process's `[updates, rows, ...]` arrays among its devices."""
        return self._put(batches, self._by_row)

    def fetch(self, tree: Any) -> Any:
        """Returns host copies of replicated arrays, which outlive donation of the originals."""
        with jax.transfer_guard_device_to_host("allow"):  # `device_get` takes five times as long
            return jax.tree.map(lambda array: np.array(array.addressable_data(0)), tree)

    def _put(self, tree: Any, sharding: NamedSharding) -> Any:
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)
