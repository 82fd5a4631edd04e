"""Small inputs that replay buffers are known to get wrong."""

import copy

import numpy as np
import pytest
from gymnasium import spaces

from episodic_rl.buffers import EpisodicBuffer, FrameStackBuffer, TransitionBuffer
from episodic_rl.buffers.priorities import Priorities
from tests.buffers.driver import Driver
from tests.buffers.model import assert_same, leaves

NUMBER, TWO = spaces.Box(0, 100, (), np.float32), spaces.Discrete(2)
ALL = [(TransitionBuffer, {}), (FrameStackBuffer, {}), (EpisodicBuffer, {"sequence_len": 4})]


def write(buffer, observations, end=None):
    buffer.start(observations[0])
    for obs in observations[1:]:
        last = obs == observations[-1]
        buffer.add(0, obs, 1.0, last and end == "terminated", last and end == "truncated")
    return buffer


def pairs(buffer):
    batch = buffer.sample(200)
    found = np.unique(np.stack([batch.obs, batch.next_obs], axis=1), axis=0)
    return found.tolist()


def rows(buffer):
    return np.unique(buffer.sample(100).obs, axis=0).tolist()


@pytest.mark.parametrize(("end", "target"), [("truncated", 10), ("terminated", 1)])
def test_only_a_terminal_step_stops_bootstrapping(end, target):
    batch = write(TransitionBuffer(9, NUMBER, TWO, gamma=0.9), [1, 2], end).sample(1)
    assert batch.reward + batch.discount * 10 == pytest.approx(target)


def test_a_reset_does_not_replace_the_final_observation():
    plain, stacked = TransitionBuffer(9, NUMBER, TWO, seed=0), stacks_of_two(9)
    for buffer in (plain, stacked):
        write(write(buffer, [1, 2], "truncated"), [9, 10])
    assert pairs(plain) == [[1, 2], [9, 10]]
    assert pairs(stacked) == [[[1, 1], [1, 2]], [[9, 9], [9, 10]]]


def stacks_of_two(capacity):
    return FrameStackBuffer(capacity, NUMBER, TWO, stack=2, seed=0)


def test_one_step_episodes_are_not_joined_or_favoured():
    buffer = TransitionBuffer(9, NUMBER, TWO, seed=0)
    write(write(write(buffer, [1, 2], "terminated"), [3, 4], "terminated"), [5, 6, 7])
    assert pairs(buffer) == [[1, 2], [3, 4], [5, 6], [6, 7]]
    assert buffer.sample(10_000).terminated.mean() == pytest.approx(0.5, abs=0.02)


def test_starting_after_a_load_truncates_the_open_episode(tmp_path):
    write(EpisodicBuffer(9, NUMBER, TWO, sequence_len=3, seed=0), [1, 2]).save(tmp_path / "b")
    buffer = write(EpisodicBuffer.load(tmp_path / "b"), [7, 8], "truncated")
    assert rows(buffer) == [[1, 2, 0, 0], [7, 8, 0, 0]]
    assert not buffer.sample(20).terminated.any()


def test_a_short_episode_has_no_tail_of_the_long_one_that_it_replaced():
    buffer = write(EpisodicBuffer(5, NUMBER, TWO, sequence_len=4), [1, 2, 3, 4, 5], "terminated")
    batch = write(buffer, [6, 7], "truncated").sample(1)
    assert batch.obs.tolist() == [[6, 7, 0, 0, 0]]
    assert batch.mask.tolist() == batch.reward.tolist() == [[1, 0, 0, 0]]
    assert not batch.terminated.any()


def test_an_episode_being_written_is_not_spliced_into_an_old_one():
    buffer = EpisodicBuffer(8, NUMBER, TWO, sequence_len=3, seed=0)
    write(write(write(buffer, [1, 2, 3, 4], "terminated"), [5, 6, 7, 8], "terminated"), [9, 10])
    assert rows(buffer) == [[5, 6, 7, 8]]


def test_an_episode_one_step_longer_than_the_row_becomes_windows():
    buffer = EpisodicBuffer(20, NUMBER, TWO, sequence_len=2, seed=0)
    write(write(buffer, [1, 2, 3, 4], "terminated"), [5, 6], "terminated")
    assert rows(buffer) == [[1, 2, 3], [3, 4, 0], [5, 6, 0]]


def test_a_stack_does_not_join_the_newest_frame_to_the_oldest():
    assert pairs(write(stacks_of_two(4), [1, 2, 3, 4, 5])) == [[[2, 3], [3, 4]], [[3, 4], [4, 5]]]


def test_a_stack_does_not_reach_into_an_episode_with_no_steps():
    assert pairs(write(write(stacks_of_two(9), [1]), [2, 3])) == [[[2, 2], [2, 3]]]


@pytest.mark.parametrize("end", [None, "truncated"])
def test_n_step_stops_at_the_newest_step_and_at_a_time_limit(end):
    buffer = write(TransitionBuffer(9, NUMBER, TWO, n_step=3, gamma=0.5), [1, 2, 3], end)
    if end:
        write(buffer, [7, 8])
    batch = buffer.sample(len(buffer), replace=False)
    found = sorted(zip(batch.obs, batch.reward, batch.next_obs, batch.discount))
    assert found[:2] == [(1, 1.5, 3, 0.25), (2, 1, 3, 0.5)]


def test_windows_cross_the_end_of_the_ring():
    buffer = EpisodicBuffer(13, NUMBER, TWO, sequence_len=4, seed=0)
    write(write(buffer, range(1, 11), "terminated"), range(11, 21), "terminated")
    assert rows(buffer) == [
        [9, 10, 0, 0, 0],
        [11, 12, 13, 14, 15],
        [15, 16, 17, 18, 19],
        [19, 20, 0, 0, 0],
    ]


def test_many_priority_rewrites_never_draw_an_empty_slot():
    buffer = TransitionBuffer(40_000, NUMBER, TWO, prioritized=True, seed=0)
    rng = np.random.default_rng(0)
    buffer.add_episode(np.ones(20_001), np.zeros(20_000), np.ones(20_000), True)
    for _ in range(300):
        batch = buffer.sample(256)
        assert batch.obs.all()
        assert batch.reward.all()
        buffer.update_priorities(batch.id, 10 ** rng.uniform(-12, 12, 256))
    tree, rebuilt = buffer._priorities, Priorities(40_000, 0.6)
    assert tree.total == pytest.approx(tree.leaves.sum(), rel=1e-13)
    rebuilt.restore(tree.state())
    assert_same(tuple(tree._levels), tuple(rebuilt._levels))


@pytest.mark.parametrize("capacity", [3, 4, 20_000])
def test_equal_priorities_are_drawn_equally_often(capacity):
    buffer = write(TransitionBuffer(capacity, NUMBER, TWO, prioritized=True, seed=0), [1, 2, 3])
    assert buffer.sample(10_000).obs.mean() == pytest.approx(1.5, abs=0.02)


@pytest.mark.parametrize("cleared", [False, True])
@pytest.mark.parametrize(("cls", "own"), ALL)
def test_a_late_update_to_an_overwritten_item_is_ignored(cls, own, cleared):
    buffer = write(cls(10, NUMBER, TWO, prioritized=True, seed=0, **own), range(10), "terminated")
    handles = buffer.sample(1).id
    if cleared:
        buffer.clear()
    for _ in range(10):
        write(buffer, range(10), "terminated")
        buffer.update_priorities(handles, np.full(handles.shape, 1e6))
        assert (buffer.sample(50).weight == 1).all()


@pytest.mark.parametrize(("cls", "own"), ALL)
def test_a_loaded_buffer_draws_and_reprioritises_like_the_saved_one(cls, own, tmp_path):
    driver = Driver(cls, 20_000, prioritized=True, **own)
    driver.add_episode(3_000)
    saved, rng = driver.buffer, np.random.default_rng(0)
    for size in (1, 7, 64):
        handles = saved.sample(size).id
        saved.update_priorities(handles, rng.exponential(size=handles.shape))
    driver.play(5)
    saved.save(tmp_path / "b")
    loaded = cls.load(tmp_path / "b")
    for _ in range(3):
        batch = saved.sample(64)
        assert_same(loaded.sample(64), batch)
        for buffer in (saved, loaded):
            buffer.update_priorities(batch.id, batch.reward)


def test_a_frame_is_kept_once_as_uint8():
    buffer = FrameStackBuffer(1_000, spaces.Box(0, 255, (84, 84), np.uint8), TWO)
    buffer.add_episode(np.ones((2, 84, 84), np.uint8), [0], [0], True)
    assert 7_056 < buffer.nbytes / 1_000 < 7_056 + 32
    assert buffer.sample(1).obs.dtype == np.uint8


def test_an_env_may_reuse_its_array():
    buffer, obs = TransitionBuffer(9, NUMBER, TWO, seed=0), np.zeros((), np.float32)
    buffer.start(obs)
    for _ in range(2):
        obs += 1
        buffer.add(0, obs, 0, False, False)
    assert pairs(buffer) == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("space", "value"), [(spaces.Discrete(2, start=1), 2), (spaces.Discrete(400), 300)]
)
def test_discrete_values_come_back_as_they_were_given(space, value):
    buffer = TransitionBuffer(9, space, space)
    buffer.start(value)
    buffer.add(value, value, 0, False, False)
    batch = buffer.sample(1)
    assert batch.obs == batch.action == batch.next_obs == value


@pytest.mark.parametrize(("cls", "own"), ALL)
def test_a_batch_is_never_touched_again(cls, own):
    driver = Driver(cls, 30, prioritized=True, **own)
    driver.play(20)
    held = [driver.sample(size)[0] for size in (1, 8, 64, 8)]
    copies = copy.deepcopy(held)
    driver.play(40)
    for leaf in leaves(driver.sample(8)[0]):
        leaf[...] = 1
    driver.sample(8)
    assert_same(tuple(held), tuple(copies))


@pytest.mark.parametrize(("burn_in", "first"), [(0, 2), (1, 1)])
def test_a_window_has_the_carry_from_before_its_first_observation(burn_in, first):
    buffer = EpisodicBuffer(9, NUMBER, TWO, sequence_len=2, burn_in=burn_in, carry_size=1)
    buffer.start(0)
    for seen in range(1, 5):  # a core that counts the observations it has seen
        buffer.add(0, seen, 0, False, False, carry=[seen])
    batch = buffer.sample(2, replace=False)
    assert sorted(zip(batch.obs[:, 0], batch.carry[:, 0])) == [(0, 0), (first, first)]


def test_shortening_the_rows_keeps_every_episode():
    driver = Driver(EpisodicBuffer, 60, sequence_len=20, pack=True)
    driver.play(3)
    driver.start()
    for _ in range(4):
        driver.add()
    driver.layout["sequence_len"] = 4
    for _ in range(2):
        driver.buffer.shorten(4)
    driver.add()
    assert len(driver.sample(3, replace=False)[1]) == 3
    assert not driver.buffer.can_sample(4)
