"""`jax.jit`, set up so that short runs do not spend most of their time compiling."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from episodic_rl.kernels.backend import emulates

Result = TypeVar("Result")

_OPTIONS: dict[str, dict[str, Any]] = {
    # These more than halve the time to compile an update, and it runs just as fast.
    "cpu": {
        "xla_backend_optimization_level": 1,
        "xla_cpu_parallel_codegen_split_count": 4,
        "xla_cpu_use_fusion_emitters": False,
        "xla_llvm_disable_expensive_passes": True,
    },
    # XLA would give cuBLAS a matrix where it lies in the vector of parameters, and cuBLAS refuses
    # one that is not aligned.
    "gpu": {"xla_gpu_enable_dynamic_slice_fusion": False},
}
_PER_THREAD = [
    getattr(jax, name)
    for name in dir(jax)
    if name.startswith(("debug_", "default_", "enable_x64", "log_compiles", "numpy_"))
    and hasattr(getattr(jax, name), "value")
]


def jit(function: Callable, device: jax.Device, **options: Any) -> Any:
    """Like `jax.jit`, for arguments on `device`. Another jitted function cannot call the result."""
    chosen = None if emulates(device) else _known_options(device)
    return jax.jit(function, compiler_options=chosen, **options)


def with_current_settings(function: Callable[..., Result]) -> Callable[..., Result]:
    """Returns `function` under this thread's JAX settings, which another thread would not see."""
    settings = [(setting, setting.value) for setting in _PER_THREAD]

    def call(*arguments: Any) -> Result:
        with contextlib.ExitStack() as stack:
            for setting, value in settings:
                if setting.value != value:
                    stack.enter_context(setting(value))
            return function(*arguments)

    return call


@functools.cache
def _known_options(device: jax.Device) -> dict[str, Any] | None:
    options = dict(_OPTIONS.get(device.platform, {}))
    there = jax.ShapeDtypeStruct((), "f", sharding=jax.sharding.SingleDeviceSharding(device))
    trial = jax.jit(lambda x: x).lower(there)
    while True:  # XLA's options come and go between versions, and it names any that it refuses
        try:
            trial.compile(options)
            return options
        except jax.errors.JaxRuntimeError as error:
            if not (refused := [name for name in options if name in str(error)]):
                return None
            del options[refused[0]]
