"""The two ways in which a host buffer feeds the learner: whole batches, or only its new steps."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from episodic_rl.algorithms.protocol import Algorithm, Report, Round, by_update
from episodic_rl.arrays import Saved, Tree
from episodic_rl.buffers import EpisodicBuffer, SequenceBatch
from episodic_rl.learners.compiling import jit
from episodic_rl.learners.device_replay import DeviceReplay, ReplayState
from episodic_rl.learners.placement import Placement
from episodic_rl.learners.programs import cached_trace
from episodic_rl.learners.sizing import Draw

# A round of updates that no longer needs the buffer, so that it can run beside the envs.
Job = Callable[[Tree], tuple[Tree, Saved]]
Sample = Callable[[int, int | None], SequenceBatch]  # draws so many rows, or windows of some steps
_CHUNK = 256  # slots in one transfer: a fixed number, so that one compiled scatter serves all


class HostFeed:
    """Sends over a round's batches, which are drawn on the host."""

    waiting = None

    def __init__(self, algorithm: Algorithm, placement: Placement, draw: Draw) -> None:
        self._spec, self._placement, self.draw = algorithm.model.spec, placement, draw
        options = {"donate_argnums": 0, "out_shardings": placement.replicated}
        self.learn = jit(_cached_learn(algorithm), placement.first, **options)

    def prepare(self, rate: float, sample: Sample, shares: np.ndarray | None) -> Job:
        """Returns the next round. Its report has the handles of its steps too, as `id`."""
        draw, windows = self.draw, None
        drawn = sample(draw.updates * draw.rows, None)
        if rows := draw.window_updates * draw.window_rows:
            windows = by_update(sample(rows, draw.window_steps), draw.window_updates)

        def run(state: Tree) -> tuple[Tree, Saved]:
            batch = drawn._replace(obs=self._spec.flatten(drawn.obs), id=None)
            batches = self._placement.share_rows((by_update(batch, draw.updates), windows))
            pace = self._placement.replicate((np.float32(rate), shares))
            with jax.transfer_guard_host_to_device("allow"):
                state, report = self.learn(state, Round(*batches, *pace))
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
        algorithm: Algorithm,
        buffer: EpisodicBuffer,
        placement: Placement,
        draw: Draw,
        seed: int,
        waiting: np.ndarray | None = None,
    ) -> None:
        self._algorithm, self._buffer, self._placement = algorithm, buffer, placement
        self.draw, self._seed = draw, seed
        self.replay = DeviceReplay(
            buffer.num_envs, *buffer.carry_rule, buffer.carry_size, draw.updates * draw.rows
        )
        placed = functools.partial(jit, device=placement.first, out_shardings=placement.replicated)
        like = placement.replicate(buffer.slots(np.zeros(1, int)))
        self.state: ReplayState = placed(self.replay.empty)(like)
        if waiting is not None and len(waiting) == self.replay.rows:  # as it is on a like device
            self.state = self.state._replace(waiting=placement.replicate(waiting))
        self._sent = [0] * buffer.num_envs
        self._put = placed(_put, donate_argnums=0)
        self.learn = placed(self.sample_and_learn, donate_argnums=0)

    @property
    def waiting(self) -> np.ndarray:
        """The only state that is not in the host buffer too."""
        return self._placement.fetch(self.state.waiting)

    def send(self) -> None:
        """Copies over what has been written since the last call."""
        store, buffer, rule = self._buffer.store, self._buffer, self._buffer.carry_rule
        news = [
            range(max(sent, store.oldest(e)), store.written[e]) for e, sent in enumerate(self._sent)
        ]
        env = np.repeat(np.arange(len(news)), list(map(len, news)))
        serial = np.concatenate([np.arange(new.start, new.stop) for new in news])
        slots = store.slot(env, serial)
        columns, carries = self.state.slots, self.state.carries
        for at in _chunks(slots, _CHUNK):
            columns = self._put(columns, *self._placement.replicate((at, buffer.slots(at))))
        starts = rule.slot(env, serial)[rule.keeps(store.position[slots] - 1)]
        for at in _chunks(starts, buffer.num_envs):
            carries = self._put(carries, *self._placement.replicate((at, buffer.carries[at])))
        heads = np.array(store.written, np.int32), np.array(store.open, bool)
        written, open = self._placement.replicate(heads)
        self.state = ReplayState(columns, carries, written, open, self.state.waiting)
        self._sent = list(store.written)

    def prepare(self, rate: float, sample: Sample, shares: np.ndarray | None) -> Job:
        """Returns the next round."""
        self.send()

        def run(state: Tree) -> tuple[Tree, Saved]:
            placed = self._placement.replicate((np.float32(rate), shares))
            state, waiting, report = self.learn(state, self.state, *placed)
            self.state = self.state._replace(waiting=waiting)
            return state, self._placement.fetch(report)

        return run

    def sample_and_learn(
        self, state: Tree, replay: ReplayState, rate: Array, shares: Array | None
    ) -> tuple[Tree, Array, Report]:
        """Is a whole round, as a pure function. It returns the replay's `waiting` too."""
        key = jax.random.fold_in(jax.random.key(self._seed), state.updates)
        replay, batches, windows = self.replay.draw(replay, key, self.draw)
        state, report = self._algorithm.learn(state, Round(batches, windows, rate, shares))
        return state, replay.waiting, report


def _cached_learn(algorithm: Algorithm) -> Callable[[Tree, Round], tuple[Tree, Report]]:
    def flat(state: Tree, round: Round) -> tuple[list[Array], Report]:
        state, report = algorithm.learn(state, round)
        return jax.tree.leaves(state), report

    def learn(state: Tree, round: Round) -> tuple[Tree, Report]:
        facts = algorithm.inherits, algorithm.offline
        leaves, report = cached_trace(flat, algorithm.model, *facts)(state, round)
        return jax.tree.unflatten(jax.tree.structure(state), leaves), report

    return learn


def _chunks(indices: np.ndarray, size: int) -> list[np.ndarray]:
    """Splits indices into chunks of one size. The last repeats some, which does no harm."""
    return [np.resize(indices[at : at + size], size) for at in range(0, len(indices), size)]


def _put(columns: Tree, at: Array, values: Tree) -> Tree:
    return jax.tree.map(lambda column, new: column.at[at].set(new), columns, values)
