"""Where the host path's time goes. Each of these needs a fresh process."""

import os
import time
from collections.abc import Callable
from typing import Any

TASK = "popgym-PositionOnlyCartPoleEasy-v0"


def since_start() -> float:
    return time.time() - float(os.environ["RACE_START"])


def imports() -> float:
    """Returns the seconds from the start of the process to having imported what we build on."""
    import flax  # noqa: F401
    import jax  # noqa: F401
    import optax  # noqa: F401

    return since_start()


def first_update() -> float:
    """Returns the seconds from the start of the process to the end of the first updates."""
    import episodic_rl as erl

    erl.enable_compilation_cache()
    agent = erl.RecurrentDQN(TASK, seed=0)
    agent.train(agent.config.warmup_steps, progress=False)
    assert agent.run.progress.updates
    return since_start()


def rate() -> float:
    """Returns the steps a second, once everything is compiled."""
    from timings.loops import host_rate

    return host_rate(40_000, TASK)


def shares() -> dict[str, float]:
    """Returns the shares of steady-state CPU time in the vector env's step and in jitted calls."""
    import jax

    import episodic_rl as erl

    # Work must happen inside the call that is timed, so nothing may run in the background.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    agent = erl.RecurrentDQN(TASK, seed=0).train(10_000, progress=False)
    spent = {"env": 0.0, "acting": 0.0, "updates": 0.0}

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            if name != "env":
                jax.block_until_ready(result)
            spent[name] += time.perf_counter() - start
            return result

        return call

    def at_once(*arguments: Any) -> Any:
        (future := submit(*arguments)).result()
        return future

    envs, submit = agent.run.envs.stepper.envs, agent.run.learner.thread.submit
    envs.step, agent.run.learner.thread.submit = timed("env", envs.step), at_once
    agent.run.learner.acting.step.compiled = timed("acting", agent.run.learner.acting.step.compiled)
    agent.run.learner.feed.learn = timed("updates", agent.run.learner.feed.learn)
    start = time.perf_counter()
    agent.train(50_000, progress=False)
    total = time.perf_counter() - start
    return {name: seconds / total for name, seconds in spent.items()}
