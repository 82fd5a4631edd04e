"""Copying every step of one buffer into another that has other sizes."""

import itertools

import numpy as np

from episodic_rl.buffers.base import Buffer
from episodic_rl.buffers.store import Store


def episode_slots(store: Store, env: int) -> list[np.ndarray]:
    """Returns the slots of each of an env's episodes. The oldest may have lost its start."""
    slots = store.slot(env, np.arange(store.oldest(env), store.written[env]))
    cuts = sorted({0, *np.flatnonzero(store.position[slots] == 1).tolist(), len(slots)})
    return [slots[start:end] for start, end in itertools.pairwise(cuts)]


def copy_steps(old: Buffer, new: Buffer, terminate: bool = False) -> None:
    """Fills `new`, which is empty. Only if it is too small are the oldest steps left out.

    An episode that fits in no ring is split. With `terminate`, all that have ended are terminated.
    """
    store, ring_size = old.store, new.store.ring_size
    aged = []
    for env in range(store.num_envs):
        episodes = episode_slots(store, env)[::-1]
        ages = itertools.accumulate(map(len, episodes), initial=0)
        aged += [
            (age, slots, bool(age or not store.open[env])) for age, slots in zip(ages, episodes)
        ]

    # The newest are placed first, each in the emptiest ring.
    rings: list[list[tuple[np.ndarray, bool]]] = [[] for _ in range(new.num_envs)]
    room = np.full(new.num_envs, ring_size)
    for _, slots, ended in sorted(aged, key=lambda entry: entry[0]):
        terminated = bool(store.terminated[slots[-1]]) or (terminate and ended)
        while (count := min(len(slots), room.max())) > 1:
            rings[env := int(room.argmax())].append((slots[-count:], terminated))
            room[env] -= count
            slots, terminated = slots[: len(slots) - count + 1], False

    for env, ring in enumerate(rings):
        for slots, terminated in reversed(ring):
            obs, extras = old.nest([column[slots] for column in store.observed])
            action = old.action_spec.unflatten([column[slots[1:]] for column in store.actions])
            kept = {  # steps that had no masks allowed everything
                name: extras[name] if name in extras else np.ones((len(slots), *space.shape), bool)
                for name, space in new.extras_spec.space.items()
            }
            new.add_episode(obs, action, store.reward[slots[1:]], terminated, env=env, extras=kept)
