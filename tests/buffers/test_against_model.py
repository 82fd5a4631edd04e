"""Every buffer, with any mix of features, does what plain lists do under any operations."""

import copy

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from episodic_rl.buffers import EpisodicBuffer, FrameStackBuffer, TransitionBuffer
from tests.buffers.driver import Driver
from tests.buffers.model import assert_same, leaves, names, stack_names

FLAG = st.booleans()
SHARED = {"num_envs": st.integers(1, 3), "prioritized": FLAG, "nested": FLAG, "extras": FLAG}
STEPS = {"n_step": st.integers(1, 4), "gamma": st.sampled_from([0.0, 0.5, 1.0])}
OWN = {
    EpisodicBuffer: {
        "sequence_len": st.integers(1, 6),
        "burn_in": st.integers(0, 4),
        "pack": FLAG,
        "carry_size": st.sampled_from([0, 2]),
    },
    TransitionBuffer: STEPS,
    FrameStackBuffer: STEPS
    | {
        "stack": st.integers(1, 4),
        "padding": st.sampled_from(["repeat", "zero"]),
        "channels_last": FLAG,
        "stacked_input": FLAG,
    },
}
KINDS = ["steps"] * 4 + ["terminate", "truncate", "episode"] * 2 + ["start", "reload", "clear"]
OPERATIONS = st.lists(
    st.tuples(st.sampled_from(KINDS), st.integers(0, 2), st.integers(1, 12)),
    min_size=8,
    max_size=24,
)


def apply(driver, kind, env, count, path):
    if kind == "start":
        driver.start(env)
    elif kind == "episode":
        driver.add_episode(count, count % 2 == 0, env)
    elif kind == "clear":
        driver.buffer.clear()
        driver.model.clear()
    elif kind == "reload":
        original = copy.deepcopy(driver.buffer)
        driver.buffer.save(path)
        driver.buffer = type(original).load(path)
        if original.can_sample():
            assert_same(driver.buffer.sample(count), original.sample(count))
    else:
        if driver.model.open[env] is None:
            driver.start(env)
        for _ in range(count - 1 if kind == "steps" else count // 4):
            driver.add(env=env)
        driver.add(kind == "terminate", kind == "truncate", env)


class PriorityModel:
    """Priorities in a dict, always updated one operation late."""

    def __init__(self):
        self.values, self.largest, self.late = {}, 1.0, None

    def check(self, driver, batch, items):
        live = [entry.name for entry in driver.drawable()]
        self.values = {name: self.values.get(name, self.largest) for name in live}
        drawn = np.array([self.values[entry.name] for _, entry in items])
        weights = [batch.weight[at] for at, _ in items]
        np.testing.assert_allclose(weights, (drawn.min() / drawn) ** 0.4, rtol=1e-5)
        if self.late:
            handles, earlier = self.late
            driver.buffer.update_priorities(handles, handles % 5)
            for at, entry in earlier:
                if entry.name in self.values:
                    self.values[entry.name] = (handles[at] % 5 + 1e-6) ** 0.6
                    self.largest = max(self.largest, self.values[entry.name])
        self.late = batch.id, items


@pytest.mark.parametrize("cls", OWN)
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data(), spare=st.integers(0, 20), operations=OPERATIONS)
def test_buffer_matches_the_list_model(cls, tmp_path, data, spare, operations):
    arguments = data.draw(st.fixed_dictionaries(SHARED | OWN[cls]))
    if arguments.get("stacked_input"):
        arguments["channels_last"] = False
    reach = arguments.get("stack") or arguments.get("sequence_len", 1) + arguments.get("burn_in", 0)
    num_envs = arguments["num_envs"]
    driver = Driver(cls, (reach + 1 + spare) * num_envs + spare % num_envs, **arguments)
    model, priorities = driver.model, PriorityModel()
    for kind, env, count in operations:
        env %= num_envs
        apply(driver, kind, env, count, tmp_path / "buffer.erl")
        if kind == "clear":
            priorities.largest = 1.0
        buffer, drawable = driver.buffer, len(driver.drawable())
        assert len(buffer) == len(model.transitions())
        assert buffer.can_sample(drawable)
        assert not buffer.can_sample(drawable + 1)
        if cls is FrameStackBuffer and model.logs[env]:
            axis = -1 if buffer.channels_last else 0
            stack = tuple(np.moveaxis(leaf, axis, 0) for leaf in leaves(buffer.current_stack(env)))
            expected = stack_names(model.logs[env][-1], buffer.stack, buffer.padding)
            assert names(stack, 1).tolist() == expected
        if not drawable:
            continue
        replace = count % 3 == 0
        size = 3 if replace else min(drawable, count)
        batch, items = driver.sample(size, replace=replace)
        assert replace or len({entry.name for _, entry in items}) == len(items)
        if buffer.prioritized:
            priorities.check(driver, batch, items)
        else:
            assert (batch.weight == 1).all()
