"""A saved buffer loads as it was, or fails with a clear error."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

from episodic_rl.buffers import EpisodicBuffer, FrameStackBuffer, TransitionBuffer
from episodic_rl.errors import ArchiveError
from episodic_rl.formats import archive
from tests.buffers.driver import CHOICE, VECTOR, Driver

ALL = [(TransitionBuffer, {}), (FrameStackBuffer, {}), (EpisodicBuffer, {"sequence_len": 4})]


def played(cls, own):
    driver = Driver(cls, 60, num_envs=2, prioritized=True, **own)
    for steps in (3, 9, 2):
        driver.play(steps)
    return driver.buffer


@pytest.mark.parametrize(("cls", "own"), ALL)
def test_a_damaged_file_never_gives_wrong_data(cls, own, tmp_path):
    buffer, path, rng = played(cls, own), tmp_path / "buffer.erl", np.random.default_rng(0)
    buffer.save(path)
    whole, messages = path.read_bytes(), []
    for at in rng.integers(len(whole), size=40):
        path.write_bytes(whole[:at])
        with pytest.raises(ArchiveError, match="cut off"):
            cls.load(path)
    for at in rng.integers(len(whole), size=150):
        damaged = bytearray(whole)
        damaged[at] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:  # some bytes of a zip, such as dates, mean nothing here
            np.testing.assert_equal(cls.load(path).state(), buffer.state())
        except ArchiveError as error:
            messages.append(str(error))
    assert len(messages) > 100
    assert all(str(path) in message and "corrupt" in message for message in messages)


@pytest.mark.parametrize(("cls", "own"), ALL)
@pytest.mark.parametrize(
    "claim",
    [
        {"arguments": {"capacity": 10**8}},
        {"arguments": {"capacity": 2 * 10**14}, "store": {"share": 10**14}},
        {"arguments": {"num_envs": 10**12}},
        {"arguments": {"alpha": "high"}},
        {"arguments": {"unknown": 1}},
        {"store": {"written": [10**15, 0]}},
        {"store": {"written": [17, 17]}},
        {"store": {"written": []}},
        {"store": {"open": [9, 0]}},
        {"store": {"columns": []}},
        {"priorities": {"leaves": np.full(64, np.nan)}},
        {"rng": {"bit_generator": "other"}},
    ],
)
def test_false_claims_are_refused_before_much_is_allocated(cls, own, claim, tmp_path):
    state = played(cls, own).state()
    for section, values in claim.items():
        state[section] |= values
    archive.write(tmp_path / "b", {"buffer": state})
    with Peak() as peak, pytest.raises(ArchiveError, match="corrupt|does not fit"):
        cls.load(tmp_path / "b")
    assert peak.bytes < 2e6


def test_a_file_of_another_kind_says_what_it_holds(tmp_path):
    played(FrameStackBuffer, {}).save(tmp_path / "b")
    with pytest.raises(ArchiveError, match="FrameStackBuffer.load"):
        TransitionBuffer.load(tmp_path / "b")
    archive.write(tmp_path / "b", {"policy": {}})
    with pytest.raises(ArchiveError, match="holds no buffer"):
        TransitionBuffer.load(tmp_path / "b")


@pytest.mark.parametrize(("cls", "own"), ALL)
def test_saving_makes_no_second_copy(cls, own, tmp_path):
    buffer = cls(6_000, spaces.Box(0, 255, (84, 84), np.uint8), CHOICE, num_envs=2, **own)
    frames = np.broadcast_to(np.uint8(1), (2_900, 84, 84))
    buffer.add_episode(frames, np.ones(2_899), np.ones(2_899), True)
    with Peak() as peak:
        buffer.save(tmp_path / "b")
    assert peak.bytes < 5e6 < 40e6 < (tmp_path / "b").stat().st_size


@pytest.mark.parametrize(("cls", "own"), ALL)
def test_unused_capacity_takes_no_room_in_the_file(cls, own, tmp_path):
    cls(1_000_000, VECTOR, CHOICE, **own).save(tmp_path / "b")
    assert (tmp_path / "b").stat().st_size < 10_000


class Peak:
    def __enter__(self):
        tracemalloc.start()
        return self

    def __exit__(self, *error):
        self.bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
