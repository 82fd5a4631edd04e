"""`jax.jit`, set up so that short runs do not spend most of their time compiling."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# On a CPU these more than halve the time to compile an update, and it runs just as fast.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
}


def jit(function: Callable, **options: Any) -> Any:
    """Like `jax.jit`. The result cannot be called from inside another jitted function."""
    return jax.jit(function, compiler_options=_compiler_options(), **options)


@functools.cache
def _compiler_options() -> dict[str, Any] | None:
    if jax.default_backend() != "cpu":
        return None
    options, trial = dict(_CPU_OPTIONS), jax.jit(lambda: None).lower()
    while True:  # XLA's options come and go between versions, and it names any that it refuses
        try:
            trial.compile(options)
            return options
        except jax.errors.JaxRuntimeError as error:
            if not (refused := [name for name in options if name in str(error)]):
                return None
            del options[refused[0]]
