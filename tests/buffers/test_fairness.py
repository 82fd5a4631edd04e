"""Every drawable step is learned from equally often, or as often as its priority says."""

import numpy as np
import pytest

from episodic_rl.buffers import EpisodicBuffer, FrameStackBuffer, TransitionBuffer
from tests.buffers.driver import Driver
from tests.buffers.model import names

LENGTHS = [1, 8, 2, 19, 1, 3, 7, 9, 1, 5, 24, 2]


def filled(cls, **arguments):
    """Mixed lengths over two envs, one of which has wrapped around and is in mid-episode."""
    driver = Driver(cls, 140, num_envs=2, **arguments)
    for steps in LENGTHS:
        driver.play(steps)
    for steps in (4, 1, 12):
        driver.play(steps, env=1)
    driver.start()
    for _ in range(10):
        driver.add()
    return driver


def frequencies(driver, size, draws, **keywords):
    """How often each drawable step was learned from, by the name of its observation."""
    counts = np.zeros(len(driver.model.entries) + 1)
    for _ in range(draws):
        batch = driver.buffer.sample(size, **keywords)
        if driver.episodic:
            seen = names(batch.obs, 2)[:, :-1][batch.mask]
        else:
            seen = batch.obs.reshape(size, -1)[:, -1].astype(int)
        counts += np.bincount(seen, minlength=len(counts))
    length = driver.layout.get("sequence_len", 1)
    steps = [
        step.name
        for entry in driver.drawable()
        for step in entry.episode[entry.index : -1][:length]
    ]
    assert counts[steps].sum() == counts.sum()
    return np.array(steps), counts[steps] / counts[steps].mean()


@pytest.mark.parametrize("burn_in", [0, 3])
@pytest.mark.parametrize("pack", [False, True])
def test_sequences_are_fair(pack, burn_in):
    driver = filled(EpisodicBuffer, sequence_len=8, pack=pack, burn_in=burn_in)
    np.testing.assert_allclose(frequencies(driver, 500, 60)[1], 1, atol=0.1)


@pytest.mark.parametrize(("size", "replace"), [(1, True), (3, False)])
def test_small_packed_batches_are_fair(size, replace):
    driver = Driver(EpisodicBuffer, 100, sequence_len=8, pack=True)
    for steps in (1, 8, 2, 1, 6, 3):
        driver.play(steps)
    shares = frequencies(driver, size, 5_000 // size, replace=replace)[1]
    np.testing.assert_allclose(shares, 1, atol=0.1)


@pytest.mark.parametrize(("size", "replace"), [(50, True), (2_000, True), (50, False)])
@pytest.mark.parametrize("cls", [TransitionBuffer, FrameStackBuffer])
def test_transitions_are_fair(cls, size, replace):
    shares = frequencies(filled(cls), size, 120_000 // size, replace=replace)[1]
    np.testing.assert_allclose(shares, 1, atol=0.1)


@pytest.mark.parametrize("capacity", [30, 20_000])  # a tree of one level, and one of three
def test_transitions_follow_priorities(capacity):
    driver = Driver(TransitionBuffer, capacity, prioritized=True, alpha=0.5)
    driver.play(20)
    batch = driver.buffer.sample(20, replace=False)
    driver.buffer.update_priorities(batch.id, batch.obs[:, 0] + 4)
    steps, shares = frequencies(driver, 10_000, 8)
    expected = (steps + 4) ** 0.5
    np.testing.assert_allclose(shares, expected / expected.mean(), rtol=0.07)
    batch = driver.buffer.sample(500, beta=1.0)
    np.testing.assert_allclose(batch.weight, (5 / (batch.obs[:, 0] + 4)) ** 0.5, rtol=1e-5)


def test_without_replacement_the_first_pick_follows_priorities():
    driver = Driver(TransitionBuffer, 10, prioritized=True, alpha=1.0)
    driver.play(2)
    batch = driver.buffer.sample(2, replace=False)
    driver.buffer.update_priorities(batch.id, batch.obs[:, 0] ** 2)
    np.testing.assert_allclose(frequencies(driver, 1, 2_000, replace=False)[1], [0.4, 1.6], 0.1)


@pytest.mark.parametrize("pack", [False, True])
def test_sequences_follow_the_mix_of_largest_and_mean_error(pack):
    driver = Driver(EpisodicBuffer, 50, sequence_len=8, pack=pack, prioritized=True, alpha=1.0)
    driver.play(2)  # observations 1 to 3
    driver.play(4)  # observations 4 to 8
    batch = driver.buffer.sample(2, replace=False)
    errors = np.array([0, 1, 1, 0, 10, 0, 0, 2, 0])[names(batch.obs, 2)[:, :-1]]
    driver.buffer.update_priorities(batch.id, np.where(batch.mask, errors, np.nan))
    shares = frequencies(driver, 1_000, 20)[1]
    assert shares[-1] / shares[0] == pytest.approx(0.9 * 10 + 0.1 * 3, rel=0.06)
