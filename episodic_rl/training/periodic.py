"""The evaluations in the course of a run: in which env, how often, and for how long."""

import dataclasses
import functools
import math

from episodic_rl.config.shared import USER_CODE
from episodic_rl.envs.infos import SUCCESS_METRICS
from episodic_rl.envs.names import is_plain_id, name_of
from episodic_rl.envs.source import EnvLike, EnvSource
from episodic_rl.errors import notify
from episodic_rl.training.evaluation import last_resort
from episodic_rl.training.run import Run

_ENDLESS_STEPS = 1_250  # of an evaluation, where no episode is known to end
_EVAL_EVERY = 10_000
_MOST_SHARE = 2  # steps of evaluation for each step of training, by default


class PeriodicEvaluation:
    """Evaluates a run's policy every so often. A wrong env is reported before any training.

    Args:
        run: The run.
        given: The `eval_env` of this call.
        has_folder: Whether the run is saved, and so has to keep to one env.
        live: Whether a system calls the agent, which leaves the training env out.

    Attributes:
        env: What it evaluates in, if not more of the training env.
        task: What that env says of itself.
        possible: Whether it has an env to evaluate in, and is to do so.
        episodes_end: Whether they are known to. Until then, an evaluation is one cut episode.
    """

    def __init__(self, run: Run, given: EnvLike | None, has_folder: bool, live: bool) -> None:
        self._run, every = run, run.config.eval_every
        recorded = has_folder and every != 0 and not live
        self.env = _earlier_env(run) if recorded and given is None else given
        source = run.envs.source if run.has_env and not live else None
        if chosen := self.env is not None:
            (source := EnvSource(self.env)).check_spaces(*run.spaces)
        if recorded and given is not None:
            run.eval_env = given
            run.recipe = dataclasses.replace(run.recipe, eval_env=name_of(given) or USER_CODE)
        wanted = has_folder or chosen or run.progress.offline
        self._every = _EVAL_EVERY * wanted if every is None else every
        self.possible = bool(self._every and (chosen or (source and source.make)))
        self.task = source.task if source and self.possible else None
        self._limit = limit = source.episode_limit if source else None
        short = (limit or math.inf) * run.config.eval_episodes <= _MOST_SHARE * _EVAL_EVERY
        moderate = limit is not None and limit <= last_resort(None)
        self.episodes_end = short or bool(moderate and (chosen or run.progress.total_fitted))
        if every and source and not self.possible and not has_folder:
            notify("the agent cannot make a second env like yours to evaluate in; pass eval_env=")

    def is_due(self, before: int, finished: bool) -> bool:
        """Whether one has fallen due since the position `before`. Long ones come less often."""
        run, progress, period = self._run, self._run.progress, self._every
        if run.config.eval_every is None and self.possible:
            length = (self._limit or 0) if progress.offline else progress.longest
            period *= max(1, math.ceil(length * run.config.eval_episodes / (_MOST_SHARE * period)))
        return bool(period) and (finished or progress.has_passed(period, before))

    def scores(self) -> tuple[dict[str, float], bool]:
        """Evaluates, and adds that to the metrics. Returns them, and whether no episode was cut."""
        run = self._run
        if self.env is None and not run.envs.source.makes_copies():
            self._give_up()
            return {}, True
        play = functools.partial(run.evaluate, run.learner.snapshot(), env=self.env)
        if not (whole := self.episodes_end or run.progress.episodes > 0):
            chosen = self.env is not None or run.progress.offline
            cut = last_resort(None) if chosen else _ENDLESS_STEPS
            result = play(1, max_steps=cut, num_envs=1)
            if not (whole := bool(result.lengths[0] < cut)):
                notify(f"until an episode ends, eval_return is that of the first {cut:,} steps")
            self.episodes_end = whole
        if whole:
            result = play(run.config.eval_episodes, max_steps=last_resort(self._limit))
        scores = result.scores()
        for name in SUCCESS_METRICS:  # an env may report success only when there is one
            if f"eval_{name}" in run.progress.tally.sums:
                scores.setdefault(name, 0.0)
        named = {f"eval_{name}": x for name, x in scores.items() if name != "length"}
        run.progress.tally.replace(named)
        run.latest |= named
        return scores | named, whole

    def _give_up(self) -> None:
        notify(
            "a new env would differ from the one that you passed, so there are no periodic "
            "evaluations, and best.erl follows training; pass a function that makes the env"
        )
        if not math.isnan(self._run.latest["eval_return"]):  # the two kinds of score do not compare
            self._run.progress.best = -math.inf
        self.possible, self._run.latest.unevaluated = False, True


def _earlier_env(run: Run) -> EnvLike | None:
    """A run that has been evaluated in another env goes on being so."""
    if run.eval_env is not None:
        return run.eval_env
    if (named := run.recipe.eval_env) == USER_CODE or (named and not is_plain_id(named)):
        raise ValueError(
            f"this run is evaluated in an env of your own ({named}), which a file cannot hold; "
            "pass it again as eval_env= (on the command line, --eval-env)"
        )
    return named
