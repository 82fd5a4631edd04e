"""A trained agent's behaviour, on its own."""

import numpy as np
from gymnasium import spaces

from episodic_rl.arrays import Nested, Saved
from episodic_rl.envs.masks import find_mask
from episodic_rl.errors import notify
from episodic_rl.formats import archive
from episodic_rl.policies.actor import QFunction, StepInputs, act
from episodic_rl.spaces import Spec, describe


class Policy:
    """A greedy snapshot of an agent, for one env at a time.

    It owns its memory, its last action and its normalisers, so none of them can be forgotten. Get
    one from `agent.policy()` or `load_policy`.

    Attributes:
        observation_space: What `act` takes.
        action_space: What `act` returns.
        masked: Whether it was trained with action masks.
    """

    def __init__(
        self,
        q: QFunction,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        masked: bool = False,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.q, self._spec, self._actions = q, Spec(observation_space), q.actions
        self.masked = masked
        for leaf in self._spec.leaves:
            leaf.batch_advice = "a policy follows one env, so pass one and keep a policy for each"
        self._reminded = False
        self.reset()

    def reset(self) -> None:
        """Clears the memory. Call it after each `env.reset()`."""
        self._carry, self._is_first = self.q.initial(1), True
        self._action = self._actions.blank(1)

    def act(
        self, obs: Nested, reward: float | None = None, *, action_mask: Nested = None
    ) -> Nested:
        """Takes in an observation and returns the best action, an element of `action_space`.

        Args:
            obs: One observation.
            reward: The reward that came with it. Leave it out on an episode's first step.
            action_mask: True where an action is allowed, in any form that an env may give.
        """
        if reward is None and self.q.needs_reward and not self._is_first:
            raise ValueError(
                "this policy was trained with use_previous_reward=True; call act(obs, reward), "
                "or reset() if a new episode has begun"
            )
        leaves = zip(self._spec.leaves, self._spec.check(obs, "obs"))
        parts = [np.array(part, leaf.dtype)[None] for leaf, part in leaves]
        rewards = np.full(1, 0.0 if reward is None else reward, np.float32)
        if not all(np.isfinite(array).all() for array in (*parts, rewards)):
            raise ValueError("obs or reward holds NaN or infinity; check the env")
        if action_mask is None and self.masked and (found := find_mask(obs, None)):
            action_mask = found.value
        if action_mask is None and self.masked and not self._reminded:
            self._reminded = True
            notify(
                "this policy was trained with action masks, and without one it may choose an "
                "illegal action; call act(obs, reward, action_mask=...)"
            )
        allowed = None if action_mask is None else self._actions.mask(action_mask)
        if allowed is not None and not allowed.any():
            raise ValueError("action_mask allows no action; at least one flag must be true")
        inputs = StepInputs(parts, self._action, rewards, np.array([self._is_first]))
        self._carry, self._action = act(self.q, self._carry, inputs, allowed)
        self._is_first = False
        return self._actions.decode(self._action[0])

    def save(self, path: archive.PathLike) -> None:
        """Writes a small file for `load_policy`."""
        archive.write(path, {"policy": self.state()})

    def state(self) -> Saved:
        """Returns a file's `policy` section."""
        both = [describe(self.observation_space), describe(self.action_space)]
        return {"spaces": both, "masked": self.masked, **self.q.state()}
