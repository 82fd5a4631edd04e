"""How far back does an agent remember?"""

import dataclasses
import io
import textwrap
from typing import Any

import numpy as np

from episodic_rl.agents.base import Agent
from episodic_rl.envs.source import EnvLike
from episodic_rl.errors import require
from episodic_rl.formats.archive import PathLike
from episodic_rl.reports import figures
from episodic_rl.reports.probes import Recorder, Windowed

_WIDEST = 256
_TOLERANCE = 0.05


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MemoryReport:
    """Printed, it is a sentence or two. In a notebook, it is one picture.

    Attributes:
        lag: How many steps before the present the policy must see to keep its return. It is 0 if
            memory is not needed, and None if the widest window that was tried is not enough.
        full_return: The mean return with the whole episode in view.
        windows: The numbers of latest steps, the present one included, that were tried.
        returns: The mean return with each of those windows.
        sensitivity: For each lag from 0, the mean change in Q when the observation that long ago
            is swapped for another, as a share of the largest such change.
        finding: What an adaptive agent chose in training.
    """

    lag: int | None
    full_return: float
    windows: np.ndarray
    returns: np.ndarray
    sensitivity: np.ndarray
    finding: str | None = None

    def __repr__(self) -> str:
        return " ".join(filter(None, [self._lag_in_words(), self.finding]))

    def _lag_in_words(self) -> str:
        full, present = f"{self.full_return:.3g}", f"{self.returns[0]:.3g}"
        if self.lag == 0:
            return (
                f"Memory is not needed: this agent scores {present} seeing only the present step, "
                f"and {full} seeing everything."
            )
        if self.lag is None:
            return (
                f"This agent remembers more than {self.windows[-1] - 1} steps back: it scores "
                f"{self.returns[-1]:.3g} seeing that far, and {full} seeing everything."
            )
        enough = self.returns[self.windows.tolist().index(self.lag + 1)]
        return (
            f"This agent remembers {self.lag} step{'s' * (self.lag > 1)} back: it scores {present} "
            f"seeing only the present step, {enough:.3g} seeing the last {self.lag + 1}, "
            f"and {full} seeing everything."
        )

    def plot(self, path: PathLike | None = None) -> Any:
        """Draws both experiments, saves them if there is a path, and returns the figure."""
        ticker, (blue, orange, *_) = require("matplotlib.ticker", "plot"), figures.COLOURS
        figure, (left, right) = figures.new_figure(9, 3.8, columns=2)
        figure.suptitle(textwrap.fill(str(self), 95), fontsize=11)
        left.axhline(self.full_return, color="0.4", linestyle="--", label="Whole episode")
        left.plot(self.windows, self.returns, "o-", color=blue, label="Last k steps only")
        left.set_xscale("log", base=2)
        left.xaxis.set_major_formatter("{x:g}")
        left.update_datalim([(1, 0)])  # so that a difference of nothing does not fill the axis
        left.autoscale_view()
        left.set(xlabel="k, the steps in view", ylabel="Greedy return")
        left.legend(frameon=False)
        lags = np.arange(len(self.sensitivity))
        right.bar(lags, self.sensitivity, color=[orange if k == self.lag else blue for k in lags])
        right.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        right.set(xlabel="Steps since the changed observation", ylabel="Change in Q (largest = 1)")
        return figures.save(figure, path)

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        return picture.getvalue()


def memory_report(
    agent: Agent, *, episodes: int = 32, max_steps: int | None = None, env: EnvLike | None = None
) -> MemoryReport:
    """Finds the fewest latest steps with which the greedy policy keeps its return.

    A return counts as kept if it falls by less than 5% of its scale, or by less than two standard
    errors. Windows double until one is enough, and then the gap is halved.

    Args:
        agent: Either kind of agent. It is not changed.
        episodes: How many to run with each window. All windows get the same seeds.
        max_steps: Where to cut an episode, as in `evaluate`.
        env: What to evaluate in, as in `evaluate`.
    """
    q = agent.run.learner.snapshot()
    recorder = Recorder(q)
    full = agent.run.evaluate(recorder, max(2, episodes), None, max_steps, env)
    tried: dict[int, np.ndarray] = {}

    def enough(size: int) -> bool:
        if size not in tried:
            tried[size] = agent.run.evaluate(
                Windowed(q, size), max(2, episodes), None, max_steps, env
            ).returns
        drop = full.returns - tried[size]
        scale = max(abs(full.mean), full.mean - tried[1].mean())
        return drop.mean() <= max(_TOLERANCE * scale, 2 * drop.std(ddof=1) / len(drop) ** 0.5)

    widest, short, size = min(_WIDEST, int(full.lengths.max())), 0, 1
    while not enough(size) and size < widest:
        short, size = size, min(2 * size, widest)
    lag = None
    if enough(size):
        for beyond in (2 * size, 4 * size) if size < 16 else ():  # to show the curve level off
            enough(min(beyond, widest))
        while size - short > 1:
            middle = (short + size) // 2
            short, size = (short, middle) if enough(middle) else (middle, size)
        lag = size - 1
    sensitivity = recorder.sensitivity(max(16, size * 3 // 2), np.random.default_rng(0))
    windows = sorted(tried)
    returns = np.array([tried[window].mean() for window in windows])
    sensitivity /= sensitivity.max() or 1
    return MemoryReport(
        lag, full.mean, np.array(windows), returns, sensitivity, agent.run.finding()
    )
