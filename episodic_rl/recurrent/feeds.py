"""The two ways in which a host buffer feeds the learner: whole batches, or only its new steps."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from episodic_rl.buffers import EpisodicBuffer, SequenceBatch
from episodic_rl.recurrent import learner
from episodic_rl.recurrent.compiling import jit
from episodic_rl.recurrent.device_replay import DeviceReplay, ReplayState, Slots
from episodic_rl.recurrent.learner import LearnerState
from episodic_rl.recurrent.model import Model
from episodic_rl.recurrent.placement import Placement
from episodic_rl.recurrent.sizing import UPDATES_PER_ROUND

# A round of updates that no longer needs the buffer, so that it can run beside the envs.
Round = Callable[[LearnerState], tuple[LearnerState, dict[str, Any]]]
_CHUNK = 256  # slots in one transfer: a fixed number, so that one compiled scatter serves all


def by_update(batch: SequenceBatch) -> SequenceBatch:
    """Reshapes `[updates * rows, ...]` to `[updates, rows, ...]`."""
    rows = len(batch.mask) // UPDATES_PER_ROUND
    return jax.tree.map(lambda x: x.reshape(UPDATES_PER_ROUND, rows, *x.shape[1:]), batch)


class HostFeed:
    """Draws a round's batches on the host and sends them over."""

    waiting = None

    def __init__(
        self, model: Model, buffer: EpisodicBuffer, placement: Placement, rows: int
    ) -> None:
        self._buffer, self._placement, self._rows = buffer, placement, rows
        learn = functools.partial(learner.learn, model)
        self._learn = jit(
            learn, placement.first, donate_argnums=0, out_shardings=placement.shardings
        )

    def prepare(self, rate: float, beta: float) -> Round:
        """Returns the next round. Its report has the handles of its steps too, as `id`."""
        drawn = self._buffer.sample(UPDATES_PER_ROUND * self._rows, beta=beta)

        def run(state: LearnerState) -> tuple[LearnerState, dict[str, Any]]:
            batch = drawn._replace(obs=self._buffer._obs.flatten(drawn.obs), id=None)
            batches = self._placement.share_rows(by_update(batch))
            state, report = self._learn(state, batches, self._placement.replicate(np.float32(rate)))
            return state, self._placement.fetch(report) | {"id": drawn.id}

        return run


class DeviceFeed:
    """Keeps a copy of the buffer on the device, where sampling and learning are one call.

    The host buffer stays the one that is checked and saved.

    Attributes:
        replay: The copy's sizes.
        state: The copy.
    """

    def __init__(
        self,
        model: Model,
        buffer: EpisodicBuffer,
        placement: Placement,
        rows: int,
        seed: int,
        waiting: np.ndarray | None = None,
    ) -> None:
        self._model, self._buffer, self._placement, self._seed = model, buffer, placement, seed
        sizes = (buffer.num_envs, buffer._store.share, buffer.sequence_len, buffer.burn_in)
        self.replay = DeviceReplay(*sizes, buffer.carry_size, UPDATES_PER_ROUND * rows)
        placed = functools.partial(
            jit, device=placement.first, out_shardings=placement.shardings[0]
        )
        like = placement.replicate(self._slots(np.zeros(1, int)))
        self.state: ReplayState = placed(self.replay.empty)(like)
        if np.shape(waiting) == self.state.waiting.shape:  # another device draws other rows
            self.state = self.state._replace(waiting=placement.replicate(waiting))
        self._sent = [0] * buffer.num_envs
        self._put = placed(_put, donate_argnums=0)
        self._learn = placed(self._sample_and_learn, donate_argnums=0)

    @property
    def waiting(self) -> np.ndarray:
        """The only state that is not in the host buffer too."""
        return self._placement.fetch(self.state.waiting)

    def send(self) -> None:
        """Copies over what has been written since the last call."""
        store, buffer = self._buffer._store, self._buffer
        news = [
            range(max(sent, store.oldest(e)), store.written[e]) for e, sent in enumerate(self._sent)
        ]
        env = np.repeat(np.arange(len(news)), list(map(len, news)))
        serial = np.concatenate([np.arange(new.start, new.stop) for new in news])
        slots = store.slot(env, serial)
        columns, carries = self.state.slots, self.state.carries
        for at in _chunks(slots, _CHUNK):
            columns = self._put(columns, *self._placement.replicate((at, self._slots(at))))
        offset = store.position[slots] - 1
        starts = (offset > 0) & ((offset + buffer.burn_in) % buffer.sequence_len == 0)
        for at in _chunks(buffer._carry_slot(env, serial)[starts], buffer.num_envs):
            carries = self._put(carries, *self._placement.replicate((at, buffer._carries[at])))
        heads = np.array(store.written, np.int32), np.array(store.open, bool)
        written, open = self._placement.replicate(heads)
        self.state = ReplayState(columns, carries, written, open, self.state.waiting)
        self._sent = list(store.written)

    def prepare(self, rate: float, beta: float) -> Round:
        """Returns the next round."""
        self.send()

        def run(state: LearnerState) -> tuple[LearnerState, dict[str, Any]]:
            placed = self._placement.replicate(np.float32(rate))
            state, waiting, report = self._learn(state, self.state, placed)
            self.state = self.state._replace(waiting=waiting)
            return state, self._placement.fetch(report)

        return run

    def _sample_and_learn(self, state: LearnerState, replay: ReplayState, rate: Any) -> Any:
        key = jax.random.fold_in(jax.random.key(self._seed), state.updates)
        replay, batch = self.replay.sample(replay, key)
        state, report = learner.learn(self._model, state, by_update(batch), rate)
        return state, replay.waiting, report

    def _slots(self, at: np.ndarray) -> Slots:
        store = self._buffer._store
        obs, extras = self._buffer._split([column[at] for column in store.observed])
        scalars = (store.actions[0], store.reward, store.terminated, store.position)
        return Slots(self._buffer._obs.flatten(obs), extras, *(column[at] for column in scalars))


def _chunks(indices: np.ndarray, size: int) -> list[np.ndarray]:
    """Splits indices into chunks of one size. The last repeats some, which does no harm."""
    return [np.resize(indices[at : at + size], size) for at in range(0, len(indices), size)]


def _put(columns: Any, at: Any, values: Any) -> Any:
    return jax.tree.map(lambda column, new: column.at[at].set(new), columns, values)
