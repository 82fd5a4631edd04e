import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from episodic_rl.envs import FlickerObservation, HideObservation

IDS = [id for id in gym.registry if id.startswith("episodic_rl/")]
RIGHT, UP, LEFT, DOWN = range(4)


def play(env, actions):
    steps = [env.step(action) for action in actions]
    assert [step[2] for step in steps] == [False] * (len(actions) - 1) + [True]
    return sum(step[1] for step in steps)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("id", IDS)
def test_tasks_follow_gymnasiums_rules(id):
    check_env(gym.make(id).unwrapped)


@pytest.mark.parametrize("length", [1, 7])
def test_passive_maze(length):
    env = gym.make("episodic_rl/PassiveTMaze-v0", length=length)
    for seed in range(4):
        good, bad = (UP, DOWN) if env.reset(seed=seed)[0][1] > 0 else (DOWN, UP)
        assert play(env, [RIGHT] * length + [good]) == 1
        env.reset(seed=seed)
        assert play(env, [RIGHT] * length + [bad]) == 0
        env.reset(seed=seed)
        assert play(env, [LEFT] * (length + 1)) == pytest.approx(-1)


def test_active_maze_shows_its_cue_only_to_those_who_fetch_it():
    env = gym.make("episodic_rl/ActiveTMaze-v0", length=5)
    assert not env.reset(seed=0)[0].any()
    obs, reward, *_ = env.step(LEFT)
    assert abs(obs[1]) == 1
    assert reward + play(env, [RIGHT] * 6 + [UP if obs[1] > 0 else DOWN]) == 1


def test_memory_chain_pays_for_the_first_bit():
    env = gym.make("episodic_rl/MemoryChain-v0", length=4)
    bit = int(env.reset(seed=0)[0][2] > 0)
    assert play(env, [0] * 4 + [bit]) == 1
    env.reset(seed=0)
    assert play(env, [0] * 4 + [1 - bit]) == -1


def test_one_frame_of_catch_does_not_show_the_drift():
    env, futures = gym.make("episodic_rl/PixelCatch-v0"), {}
    for seed in range(2_000):
        first = env.reset(seed=seed)[0].tobytes()
        futures.setdefault(first, set()).add(env.step(1)[0].tobytes())
    assert {len(seen) for seen in futures.values()} == {2}


def test_no_action_leaves_a_mark_in_a_frame_of_catch():
    env, played = gym.make("episodic_rl/PixelCatch-v0"), []
    for action in range(3):
        env.reset(seed=0)
        played.append([env.step(action)[:2] for _ in range(4)])
    assert len({b"".join(obs.tobytes() for obs, _ in steps) for steps in played}) == 1
    assert sorted(steps[-1][1] for steps in played) == [-1, -1, 1]


def test_hiding_velocities_gives_the_built_in_cartpole():
    hidden = HideObservation(gym.make("CartPole-v1"), [1, 3])
    built_in = gym.make("episodic_rl/HiddenVelocityCartPole-v0")
    assert hidden.observation_space == built_in.observation_space
    np.testing.assert_array_equal(hidden.reset(seed=1)[0], built_in.reset(seed=1)[0])
    np.testing.assert_array_equal(hidden.step(1)[0], built_in.step(1)[0])
    with pytest.raises(ValueError, match="indices"):
        HideObservation(gym.make("CartPole-v1"), [4])


def test_flicker_blanks_its_share_of_observations():
    env = FlickerObservation(gym.make("CartPole-v1"), 0.3)
    assert np.mean([not env.reset(seed=s)[0].any() for s in range(1_000)]) == pytest.approx(
        0.3, abs=0.05
    )
