"""The first release's snippets that the manual has replaced. It still has, and runs, the rest."""

import pytest

import episodic_rl as erl
from episodic_rl.errors import Notice


def test_a_large_batch_on_the_device():
    agent = erl.RecurrentDQN(
        "episodic_rl/PassiveTMaze-v0", batch_size=256, num_envs=64, replay="device"
    )
    with pytest.warns(Notice, match="too few"):
        assert agent.train(5_000).run.progress.updates


def test_a_discount_of_zero():
    agent = erl.RecurrentDQN("popgym-CountRecallEasy-v0", gamma=0, use_previous_action=False)
    assert agent.train(1_100).run.progress.updates
