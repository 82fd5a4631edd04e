"""Tiny envs with known answers, and small agents to run on them."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

from episodic_rl import loading
from episodic_rl.formats import archive

ROOT = Path(__file__).parent.parent
CHAIN = "episodic_rl/MemoryChain-v0"
CARTPOLE = "episodic_rl/HiddenVelocityCartPole-v0"
SMALL = {"hidden_size": 16, "num_envs": 4, "warmup_steps": 200, "buffer_size": 4_000, "seed": 0}
PLAIN = {"core": "mingru", "action_memory": False, "adapt": False}  # one Q-function, on one core
BOTH = ("recurrent", "classic")
ALL = (*BOTH, "sac")
TWO_CPUS = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}


def agent_class(kind):
    return loading.agent_class(kind)


def small_agent(kind, env=None, **fields):
    """Returns the default agent, made narrow. Tests in one env share its compiled programs."""
    own = {"recurrent": {}, "sac": {"replay_ratio": 8}, "classic": {"batch_size": 16}}[kind]
    env = env or ("Pendulum-v1" if kind == "sac" else CARTPOLE)
    return agent_class(kind)(env, **SMALL | own | fields)


def python(*arguments, cwd=None, env=None, **options):
    """Starts Python with this checkout importable."""
    paths = filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | (env or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=variables, **pipes, **options)


def output_of(process):
    out, err = process.communicate(timeout=900)
    assert process.returncode == 0, err
    return out


def flattened(tree, path=""):
    if isinstance(tree, dict | list | tuple):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from flattened(part, f"{path}/{key}")
    else:
        yield path, tree


def saved(path):
    with archive.reading(path, "policy", "progress", "agent", "buffer", "episodes") as tree:
        return dict(flattened(tree))


def assert_same_state(first, second):
    """Checks that two agents, or two saved files, are equal bit for bit."""
    a, b = (
        saved(x) if isinstance(x, Path) else dict(flattened(x.run.state(True)))
        for x in (first, second)
    )
    own = "/progress/run_id", "/progress/seconds", "/progress/yardstick"
    paths, others = ({path for path in x if not path.startswith(own)} for x in (a, b))
    assert paths == others
    for path in paths:
        np.testing.assert_array_equal(a[path], b[path], err_msg=path)


def values(agent, observations, rewards=None, actions=None):
    """Returns the agent's Q-values along one episode, in the env's own units."""
    from episodic_rl.policies.q_function import StepInputs

    q = agent.run.learner.snapshot()
    carry, found = q.initial(1), []
    for t, obs in enumerate(observations):
        previous = (np.int32([actions[t - 1]]), np.float32([rewards[t - 1]])) if t else None
        inputs = StepInputs.first([np.array([obs])], q.actions)
        carry, row = q(carry, StepInputs(inputs.obs, *previous, np.array([False])) if t else inputs)
        found.append(row[0])
    return np.array(found)


class Loop(gym.Env):
    """Action 1 earns `scale`, and 0 nothing. It ends after three steps, one way or the other.

    A terminating loop shows the time. A truncated one never does, and pretends to go on for ever.
    """

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, terminates=True, scale=1.0):
        self.terminates, self.scale = terminates, scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        ended = self.time == 3
        obs = self.time if self.terminates else 0
        return (
            obs,
            self.scale * action,
            ended and self.terminates,
            ended and not self.terminates,
            {},
        )


class Faulty(gym.Wrapper):
    """CartPole, of which the third made goes wrong on its 80th step."""

    def __init__(self, fault):
        super().__init__(gym.make(CARTPOLE))
        self.fault, self.count, self.armed = fault, 0, False

    def reset(self, *, seed=None, options=None):
        if seed is not None:  # a vector env seeds its envs with consecutive numbers
            self.armed = seed == int(os.environ.get("FAULTY_SEED", -1))
        return self.env.reset(seed=seed)

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.count += 1
        if self.armed and self.count == 80:
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "die":
                os._exit(9)
            obs = {"nan_obs": obs * np.nan, "nan_final": obs * np.nan, "shape": obs[:1]}.get(
                self.fault, obs
            )
            reward = np.nan if self.fault == "nan_reward" else reward
            terminated |= self.fault == "nan_final"
        return obs, reward, terminated, truncated, info


def make_chain(length=3):
    return gym.make(CHAIN, length=length)


class Spaces(gym.Env):
    """Random observations of any space, for five steps. It refuses an action outside its own."""

    def __init__(self, observation_space, action_space, masked=0):
        self.observation_space, self.action_space = observation_space, action_space
        self.info, self.actions = {"action_mask": np.ones(masked, bool)} if masked else {}, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.observation_space.seed(seed)
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        self.actions.append(action)
        return self.observation_space.sample(), 1.0, self.time == 5, False, self.info


class Recall(gym.Env):
    """Shows a number once. Two steps later, the action `5 + 4 * number` earns the most, 10."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(0, 10, (1,))
    max_episode_length = 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.uniform(-1, 1, 1).astype("f"), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        reward = (self.time == 3) * (10 - 2 * abs(action - 5 - 4 * self.cue).sum())
        return 0 * self.cue, float(reward), self.time == 3, False, {}
