"""A system that calls the agent."""

import signal
import sys
import threading
import time

import numpy as np
import pytest

import episodic_rl as erl
from episodic_rl.errors import Notice
from episodic_rl.training.metrics import read_metrics
from tests.support import Recall, agent_class, make_chain, python

TINY = {"hidden_size": 16, "warmup_steps": 200, "seed": 0}
ENVS = {"recurrent": make_chain, "sac": Recall}


def bare(kind="recurrent", **fields):
    env = ENVS[kind]()
    return agent_class(kind).from_spaces(env.observation_space, env.action_space, **TINY | fields)


def play(live, env, episodes, agent=None):
    """With an `agent`, the system waits until that has caught up after each episode."""
    steps = agent and agent.steps
    for episode in range(episodes):
        obs, _ = env.reset(seed=episode)
        action, ended = live.act(obs), False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(action)
            steps = agent and steps + 1
            if ended := terminated or truncated:
                live.end(obs, reward, terminated)
            else:
                action = live.act(obs, reward)
        while agent and agent.steps < steps and live.learning:
            time.sleep(2e-4)


@pytest.mark.parametrize(("kind", "good"), [("recurrent", 0.99), ("sac", 8.5)])
def test_it_learns_and_keeps_a_run_folder(kind, good, tmp_path):
    agent, interval = bare(kind, log_every=500), sys.getswitchinterval()
    with agent.live(run_dir=tmp_path, progress=False) as live:
        play(live, ENVS[kind](), 1_500, agent)
    assert sys.getswitchinterval() == interval
    metrics, loaded = read_metrics(tmp_path), agent_class(kind).load(tmp_path)
    assert metrics["steps"][-1] == loaded.steps == len(loaded.buffer) == agent.steps >= 4_500
    assert metrics["update_share"][-1] == 1
    assert loaded.evaluate(20, env=ENVS[kind]).mean > good
    assert (tmp_path / "best.erl").exists()
    with loaded.live(run_dir=tmp_path, progress=False) as live:
        play(live, ENVS[kind](), 2)
    assert len(loaded.buffer) == loaded.steps > agent.steps


def test_no_reply_waits_for_the_learner_which_then_learns_less():
    agent, held, release = bare(), threading.Event(), threading.Event()

    def hold(_):
        held.set()
        assert release.wait(60)

    with agent.live(progress=False, callback=erl.Every(400, hold)) as live:
        play(live, make_chain(), 99, agent)
        play(live, make_chain(), 2)
        assert held.wait(60)
        play(live, make_chain(), 499)
        release.set()
        while agent.steps < 2_400:
            time.sleep(2e-4)
    assert len(agent.buffer) == 2_400
    assert 0 < agent.metrics["update_share"] < 0.5


def test_bad_input_is_refused_and_changes_nothing():
    agent, obs = bare(), np.zeros(3, "f")
    with agent.live(progress=False) as live:
        for call, cause in [
            (lambda: live.end(obs, 1.0), "no episode is open"),
            (lambda: live.act(obs, 1.0), "no episode is open"),
        ]:
            with pytest.raises(ValueError, match=cause):
                call()
        live.act(obs)
        for call, cause in [
            (lambda: live.act(obs), "pass the last action's reward"),
            (lambda: live.act(obs[:2], 0), "shape"),
            (lambda: live.act(obs * np.nan, 0), "missing_values=True"),
            (lambda: live.act(obs, np.inf), "reward"),
            (lambda: live.act(obs, "1"), "one number"),
            (lambda: live.act(obs, 0, [0, 0]), "allows no action"),
            (lambda: live.end(obs, 0, "no"), "True or False"),
        ]:
            with pytest.raises(ValueError, match=cause):
                call()
        with pytest.raises(RuntimeError, match="is live"):
            agent.live()
        assert [live.act(obs, 1, [0, 1]) for _ in range(20)] == [1] * 20
        assert 0 in [live.act(obs, 1) for _ in range(20)]
    assert agent.steps == len(agent.buffer) == 40
    with pytest.raises(RuntimeError, match="closed"):
        live.act(obs, 0)


def test_replies_go_on_after_a_callback_stops_or_fails(tmp_path):
    agent = bare()
    with agent.live(progress=False, callback=erl.Every(8, lambda _: True)) as live:
        play(live, make_chain(), 5, agent)
    assert (agent.steps, live.learning) == (8, False)
    with agent.live(
        run_dir=tmp_path, progress=False, callback=erl.Every(4, lambda _: 1 / 0)
    ) as live:
        play(live, make_chain(), 1, agent)
        while live.learning:
            time.sleep(2e-4)
        with pytest.raises(ZeroDivisionError):
            play(live, make_chain(), 1)
        play(live, make_chain(), 1)
    assert erl.RecurrentDQN.load(tmp_path).steps == 12


def test_an_agent_from_a_simulator_goes_live_without_it_and_back(tmp_path):
    agent = erl.RecurrentDQN(make_chain, **TINY).train(192, progress=False)
    agent.save(tmp_path / "a.erl")
    loaded = erl.RecurrentDQN.load(tmp_path / "a.erl")
    with pytest.raises(ValueError, match="env="):
        loaded.train(400)
    for each in (loaded, agent):
        with each.live(progress=False) as live:
            play(live, make_chain(), 2)
        assert len(each.buffer) == each.steps == 200
    assert len(agent.train(232, progress=False).buffer) == 232
    assert agent.buffer.num_envs == 16


def test_an_agent_from_a_simulator_keeps_near_its_policy(tmp_path):
    """With no epsilon left, it takes just the greedy actions."""

    def strays(**fields):
        agent, rng = erl.RecurrentDQN.load(tmp_path / "a.erl", **fields), np.random.default_rng(0)
        with agent.live(progress=False) as live:
            greedy = erl.Policy(agent.run.learner.acting, *agent.run.spaces)
            seen = [
                (rng.random(env.observation_space.shape), 1.0 if n else None) for n in range(30)
            ]
            return sum(live.act(*step) != greedy.act(*step) for step in seen)

    env, fields = make_chain(), TINY | {"epsilon_end": 0.0, "replay_ratio": 0.01}
    erl.RecurrentDQN(make_chain, **fields).train(400, progress=False).save(tmp_path / "a.erl")
    assert strays() == 0
    assert strays(epsilon_start=1.0) > 5


def test_sac_from_a_simulator_is_cautious_only_while_it_is_live():
    agent = erl.RecurrentSAC(Recall, **TINY).train(400, progress=False)
    with agent.live(progress=False) as live:
        play(live, Recall(), 1)
        assert agent.run.learner.explorer.risks_its_only_env
    assert not agent.train(450, progress=False).run.learner.explorer.cautious


STOPPED = """
import os, signal, time
from tests.training.test_live import bare, make_chain, play
agent = bare(checkpoint_every=40)
with agent.live(run_dir="run", progress=False) as live:
    play(live, make_chain(), 13, agent)
    with agent.run.lock:
        os.kill(os.getpid(), signal.{})
    play(live, make_chain(), 1)
"""


def test_a_signal_saves_and_a_crash_says_what_it_lost(tmp_path):
    for name in ("SIGTERM", "SIGKILL"):
        (tmp_path / name).mkdir()
        process = python("-c", STOPPED.format(name), cwd=tmp_path / name)
        _, errors = process.communicate(timeout=300)
        assert process.returncode == {"SIGTERM": 143, "SIGKILL": -signal.SIGKILL}[name], errors
    assert erl.RecurrentDQN.load(tmp_path / "SIGTERM/run").steps == 52
    agent = erl.RecurrentDQN.load(run := tmp_path / "SIGKILL/run")
    with pytest.warns(Notice, match="12 steps since are lost"):
        agent.live(run_dir=run, progress=False).close()
    assert agent.steps == len(agent.buffer) == 40
