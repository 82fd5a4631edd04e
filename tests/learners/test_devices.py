"""More than one device, and more than one process, for real."""

import socket

import numpy as np
import pytest

import episodic_rl as erl
from tests.support import TWO_CPUS, output_of, python, small_agent

TWO_DEVICES = """
import sys, numpy as np
from tests.support import small_agent

agents = [small_agent(sys.argv[1], batch_size=4, devices=n, core="gru+mingru", replay="host")
    for n in (1, 2)]
for agent in agents:
    while not agent.run.progress.updates:
        agent.train(agent.steps + 4, progress=False)
learners = [agent.run.learner for agent in agents]
after = [x.algorithm.weights(x.learned).params for x in learners]
np.save("params.npy", [learners[0].acting.weights.params, *after])
print(len(agents[1].run.learner.learned.params.devices()))
"""

TWO_PROCESSES = """
import sys, jax, numpy as np
index = int(sys.argv[2])
jax.distributed.initialize(sys.argv[1], 2, index, coordinator_bind_address=sys.argv[1])
from tests.support import CHAIN, small_agent

FIELDS = {"prioritized": True, "adapt": True}
agent = small_agent("recurrent", CHAIN, env_kwargs={"length": 3}, batch_size=16, **FIELDS)
agent.train(4_500, run_dir="run", progress=False)
seen = agent.buffer.store.observed[0]
np.savez(f"{index}.npz", params=agent.run.learner.snapshot().weights.params, seen=seen)
print(agent.evaluate(20).mean)
"""


@pytest.mark.parametrize(
    ("kind", "emulate"), [("recurrent", "0"), ("recurrent", "1"), ("sac", "0")]
)
def test_two_devices_make_the_same_update_as_one(kind, emulate, tmp_path):
    variables = TWO_CPUS | {"EPISODIC_RL_EMULATE_GPU": emulate}
    process = python("-c", TWO_DEVICES, kind, cwd=tmp_path, env=variables)
    assert output_of(process).split() == ["2"]
    initial, one, two = np.load(tmp_path / "params.npy")
    assert np.linalg.norm(one - two) < 1e-3 * np.linalg.norm(one - initial)


@pytest.mark.cpu_only
def test_two_processes_learn_together_and_save_one_policy(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [python("-c", TWO_PROCESSES, address, index, cwd=tmp_path) for index in range(2)]
    try:
        assert [float(output_of(process).split()[-1]) for process in processes] == [1, 1]
    finally:
        for process in processes:
            process.kill()
    first, second = (np.load(tmp_path / f"{index}.npz") for index in range(2))
    np.testing.assert_array_equal(first["params"], second["params"])
    assert not np.array_equal(first["seen"], second["seen"])
    np.testing.assert_array_equal(
        erl.load_policy(tmp_path / "run").q.weights.params, first["params"]
    )


def test_more_devices_than_there_are():
    with pytest.raises(ValueError, match="JAX sees"):
        small_agent("recurrent", devices=64)
