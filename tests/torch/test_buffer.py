"""The torch adapter changes the types of what goes in and out, and nothing else."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

torch = pytest.importorskip("torch")

from episodic_rl.buffers import (  # noqa: E402
    EpisodicBuffer,
    FrameStackBuffer,
    TransitionBuffer,
    VectorWriter,
)
from episodic_rl.torch import TorchBuffer  # noqa: E402
from tests.buffers.driver import CHOICE, VECTOR, Driver  # noqa: E402
from tests.buffers.model import assert_same  # noqa: E402

ALL = [(TransitionBuffer, {}), (FrameStackBuffer, {}), (EpisodicBuffer, {"sequence_len": 4})]
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def as_arrays(value, device):
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return tuple(as_arrays(part, device) for part in parts)
    assert value.device.type == device
    return value.cpu().numpy()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("cls", "own"), ALL)
def test_batches_are_those_of_the_wrapped_buffer(cls, own, device, tmp_path):
    driver = Driver(cls, 50, nested=True, extras=True, prioritized=True, **own)
    driver.play(13)
    TorchBuffer(driver.buffer).save(tmp_path / "b")
    wrapped = TorchBuffer.load(tmp_path / "b", device)
    assert (len(wrapped), wrapped.capacity, wrapped.can_sample(2)) == (13, 50, True)
    for _ in range(2):
        batch, expected = wrapped.sample(8, beta=0.7), driver.buffer.sample(8, beta=0.7)
        assert type(batch) is type(expected)
        assert batch.obs.keys() == expected.obs.keys()
        assert_same(as_arrays(batch, device), expected)
        wrapped.update_priorities(batch.id, batch.reward.requires_grad_() * 2)
        driver.buffer.update_priorities(expected.id, expected.reward * 2)
    wrapped.clear()
    assert not wrapped.can_sample()


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_are_accepted_and_discrete_actions_are_int64(device):
    small = spaces.Discrete(3, dtype=np.uint8)
    buffer = TorchBuffer(FrameStackBuffer(9, VECTOR, small, stack=2, extras={"n": small}), device)
    with torch.device(device):
        one, two = torch.tensor(1), torch.tensor(2)
        buffer.start(torch.ones(2, requires_grad=True), extras={"n": one})
        obs = torch.full((2,), 3, dtype=torch.bfloat16)
        buffer.add(two, obs, torch.tensor(0.5), one > 0, one < 0, extras={"n": two})
    assert buffer.current_stack().tolist() == [[1, 1], [3, 3]]
    batch = buffer.sample(1)
    assert (batch.action.dtype, batch.extras["n"].dtype) == (torch.int64, torch.uint8)
    assert (batch.action, batch.reward, batch.terminated, batch.next_extras["n"]) == (2, 0.5, 1, 2)
    buffer.add_episode([obs, obs], [one], [one], one < 0, extras={"n": [one, two]})
    assert len(copy.deepcopy(buffer)) == 2


def test_no_copy_is_made_on_the_cpu(monkeypatch):
    driver = Driver(TransitionBuffer, 9)
    driver.play(3)
    drawn = driver.buffer.sample(2)
    monkeypatch.setattr(driver.buffer, "sample", lambda *args, **keywords: drawn)
    batch = TorchBuffer(driver.buffer).sample(2)
    assert batch.obs.data_ptr() == drawn.obs.ctypes.data
    assert batch.action.data_ptr() == drawn.action.ctypes.data


def test_a_vector_writer_takes_tensors():
    envs = gym.make_vec("CartPole-v1", 2)
    spaces = envs.single_observation_space, envs.single_action_space
    buffer = TorchBuffer(TransitionBuffer(20, *spaces, num_envs=2))
    writer = VectorWriter(buffer, envs)
    writer.start(torch.tensor(envs.reset(seed=0)[0], requires_grad=True))
    *step, infos = envs.step(np.array([0, 1]))
    writer.add(torch.tensor([0, 1]), *map(torch.tensor, step), infos)
    batch = buffer.sample(2, replace=False)
    np.testing.assert_array_equal(batch.next_obs, step[0][batch.action.numpy()])


def test_a_data_loader_sees_new_steps():
    driver = Driver(TransitionBuffer, 50)
    driver.play(1)
    dataset = TorchBuffer(driver.buffer).dataset(64)
    batches = iter(torch.utils.data.DataLoader(dataset, batch_size=None))
    assert next(batches).obs.unique().tolist() == [1]
    driver.play(1)
    assert next(batches).obs.unique().tolist() == [1, 3]


def test_a_data_loader_worker_is_refused(monkeypatch):
    # A real worker would be a fork of a process in which JAX may have started.
    monkeypatch.setattr(torch.utils.data._utils.worker, "_worker_info", SimpleNamespace(id=0))
    with pytest.raises(RuntimeError, match="num_workers=0"):
        next(iter(TorchBuffer(TransitionBuffer(9, VECTOR, CHOICE)).dataset(1)))


def test_bad_arguments(monkeypatch):
    with pytest.raises(TypeError, match="buffer is a list"):
        TorchBuffer([])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="sees no GPU"):
        TorchBuffer(TransitionBuffer(9, VECTOR, CHOICE), "cuda")


def test_the_adapter_does_not_import_jax():
    code = "import sys; from episodic_rl.torch import TorchBuffer; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
