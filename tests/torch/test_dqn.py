import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import episodic_rl as erl
from episodic_rl.torch import DQN
from tests.support import assert_same_state, small_agent


def test_catch_is_learned_from_a_stack():
    agent = DQN(
        "episodic_rl/PixelCatch-v0", frame_stack=2, seed=0, epsilon_steps=3_000, batch_size=32
    )
    assert agent.train(12_000, progress=False).evaluate(100).mean > 0.6


def test_acting_sees_the_stacks_that_replay_gives():
    agent = small_agent("classic", frame_stack=3, num_envs=1, warmup_steps=10_000)
    for steps in range(1, 60):
        shown = agent.buffer.current_stack() if steps > 1 else None
        agent.train(steps, progress=False)
        if shown is not None:
            np.testing.assert_array_equal(agent.run.envs.actor.carry[0][0], shown)
    assert agent.run.progress.episodes


def test_the_target_is_copied_only_when_it_is_due():
    agent = small_agent("classic", target_tau=1.0, target_every=3, train_every=4)
    history = [agent.run.learner.acting.frozen()]
    for updates, copied in ((1, 0), (2, 0), (3, 2), (4, 2)):  # the copy comes before the step
        agent.train(196 + 4 * updates, progress=False)
        assert agent.run.progress.updates == updates
        history.append(agent.run.learner.acting.frozen())
        for age, online in enumerate(history):
            pairs = zip(online.network.parameters(), agent.run.learner._target.network.parameters())
            assert all(torch.equal(a, b) for a, b in pairs) == (age == copied)


def own_network():
    return nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.1), nn.ReLU(), nn.Linear(8, 2))


def test_a_users_network_is_trained_saved_and_asked_for(tmp_path):
    network, fresh = own_network(), own_network()
    before, random = network[0].weight.clone(), torch.get_rng_state()
    agent = small_agent("classic", network=network).train(300, progress=False)
    assert not torch.equal(network[0].weight.cpu(), before)
    agent.save(tmp_path / "a.erl")
    for load in (DQN.load, erl.load_policy):
        with pytest.raises(ValueError, match="network="):
            load(tmp_path / "a.erl")
    loaded = DQN.load(tmp_path / "a.erl", network=fresh)
    assert_same_state(loaded.train(400, progress=False), agent.train(400, progress=False))
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"network": nn.Linear(2, 5)}, r"must be \(2, 2\)"),
        ({"network": nn.Linear(7, 2)}, "cannot take"),
        ({"device": "gpu"}, "try 'auto'"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(ValueError, match=message):
        small_agent("classic", **fields)


def test_ales_own_vector_env():
    envs = gym.make_vec("ale_py:ALE/Pong-v5", 2)
    agent = small_agent("classic", envs, warmup_steps=20, buffer_size=200, batch_size=2)
    assert agent.train(40, progress=False).buffer.sample(1).obs.shape == (1, 4, 84, 84)
    assert agent.run.progress.updates
