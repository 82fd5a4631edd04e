"""Keeping compiled code between processes."""

import os
from pathlib import Path

import jax

from episodic_rl.errors import notify


def enable_compilation_cache() -> None:
    """Makes JAX keep what it compiles in a private folder, so that later runs start sooner.

    The folder is `episodic_rl` under `$XDG_CACHE_HOME` or `~/.cache`, unless JAX has been given
    another. This affects the whole process, so the library never calls it by itself; the command
    line and the examples do. Call it before building an agent.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "episodic_rl")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # JAX runs what it finds there, so nobody else may be able to write to it.
            if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
                raise PermissionError("it belongs to another user")
            folder.chmod(0o700)
        except OSError as error:
            notify(f"compiled code is not cached in {folder}: {error}")
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
