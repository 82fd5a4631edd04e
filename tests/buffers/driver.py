"""Feeds a buffer and the list model the same self-identifying steps."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from episodic_rl.buffers import EpisodicBuffer, FrameStackBuffer
from tests.buffers.model import ListModel, check_sequences, check_transitions, stack_names

VECTOR = spaces.Box(0, 1e6, (2,), np.float32)
CHOICE = spaces.Discrete(7, start=1)
NESTED = spaces.Dict(a=spaces.Discrete(10**6), b=spaces.Tuple([spaces.Box(0, 1e6, (2, 3), int)]))
NESTED_ACTION = spaces.Tuple([spaces.MultiDiscrete([8, 9]), spaces.Box(0, 7, (1,), np.float32)])


def fill(space, values):
    """Elements of `space` whose entries all equal `values`, with its shape as leading axes."""
    if isinstance(space, spaces.Dict):
        return {key: fill(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(fill(part, values) for part in space)
    return np.multiply.outer(values, np.ones(space.shape)).astype(space.dtype)


class Driver:
    def __init__(self, cls, capacity, *, nested=False, extras=False, seed=0, **arguments):
        self.space, self.actions = (NESTED, NESTED_ACTION) if nested else (VECTOR, CHOICE)
        self.extras = spaces.Dict(tag=VECTOR) if extras else None
        stacked = arguments.get("stacked_input")
        space = batch_space(self.space, arguments["stack"]) if stacked else self.space
        self.buffer = cls(capacity, space, self.actions, extras=self.extras, seed=seed, **arguments)
        self.model = ListModel(capacity // self.buffer.num_envs, self.buffer.num_envs)
        self.episodic = cls is EpisodicBuffer
        own = ["sequence_len", "burn_in", "pack"] if self.episodic else ["n_step", "gamma"]
        own += ["stack", "padding", "channels_last"] if cls is FrameStackBuffer else []
        self.layout = {name: getattr(self.buffer, name) for name in own}

    def _obs(self, name):
        if not getattr(self.buffer, "stacked_input", False):
            return name
        return stack_names(self.model.entries[name], self.buffer.stack, self.buffer.padding)

    def _extras(self, names):
        return self.extras and fill(self.extras, names)

    def start(self, env=0):
        name = self.model.start(env)
        self.buffer.start(fill(self.space, self._obs(name)), env=env, extras=self._extras(name))

    def add(self, terminated=False, truncated=False, env=0):
        name = len(self.model.entries) + 1
        action, reward = name % 7 + 1, name / 4
        size = getattr(self.buffer, "carry_size", 0)
        self.model.add(action, reward, terminated, truncated, env, carry=name + 0.5)
        self.buffer.add(
            fill(self.actions, action),
            fill(self.space, self._obs(name)),
            reward,
            terminated,
            truncated,
            env=env,
            extras=self._extras(name),
            **({"carry": np.full(size, name + 0.5)} if size else {}),
        )

    def play(self, steps, terminated=True, env=0):
        """One episode, a step at a time."""
        self.start(env)
        for left in reversed(range(steps)):
            self.add(terminated and not left, not terminated and not left, env)

    def add_episode(self, steps, terminated=True, env=0):
        first = self.model.start(env)
        names = np.arange(first, first + steps + 1)
        actions, rewards = names[1:] % 7 + 1, names[1:] / 4
        for left, action, reward in zip(reversed(range(steps)), actions, rewards):
            self.model.add(action, reward, terminated and not left, not left, env)
        obs = fill(self.space, [self._obs(name) for name in names])
        actions, extras = fill(self.actions, actions), self._extras(names)
        self.buffer.add_episode(obs, actions, rewards, terminated, env=env, extras=extras)

    def drawable(self):
        if self.episodic:
            return self.model.tiles(self.buffer.sequence_len, self.buffer.burn_in)
        return self.model.transitions(self.layout.get("stack", 1))

    def sample(self, size, **keywords):
        """Draws and checks a batch. Returns it, and each item's index in `batch.id` and entry."""
        batch = self.buffer.sample(size, **keywords)
        assert len(batch.reward) == size
        if self.episodic:
            tiles = check_sequences(self.model, batch, **self.layout)
            return batch, [((row, column), entry) for row, column, entry in tiles]
        return batch, list(enumerate(check_transitions(self.model, batch, **self.layout)))
