import gc
import os
import sys

import pytest

gc.set_threshold(50_000)  # tracing makes many objects, and JAX's caches keep them alive


@pytest.fixture(scope="session", autouse=True)
def _shared_compilation_cache(tmp_path_factory):
    """Tests build the same few networks again and again, in this process and in its children."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "cache"
    os.environ["XDG_CACHE_HOME"] = str(folder)
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    import episodic_rl as erl

    erl.enable_compilation_cache()
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


@pytest.fixture(autouse=True)
def _on_any_device(request):
    """A GPU's products keep only 10 bits by default, and the tolerances here are float32's."""
    import jax

    if jax.default_backend() != "cpu":
        if request.node.get_closest_marker("cpu_only"):
            pytest.skip("it is about a machine with no accelerator")
        jax.config.update("jax_default_matmul_precision", "highest")
