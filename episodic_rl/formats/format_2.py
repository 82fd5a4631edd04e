"""Migrates format 2. Its networks keep their wiring, which their `version` records."""

import numpy as np

from episodic_rl.arrays import Saved

_BOUND = 4  # in units of value, since the extremes of an old run's returns were not recorded
_EXPLORING = "turn", "keys", "tries", "values", "last", "recurrence"  # by rules since replaced


def upgrade(tree: Saved) -> None:
    """Brings the sections that were read up to format 3, in place."""
    for section in ("progress", "record"):
        for name in ("span", "fit_span"):  # schedules used to follow the first total
            tree.get(section, {}).pop(name, None)
    if episodes := tree.get("episodes"):
        del episodes["started"]
    if agent := tree.get("agent"):  # its recipe was recorded only in part
        agent |= {"has_env": bool(agent["rng"]), "streams": agent["num_envs"]}
        agent.setdefault("episode_limit", None)
    if (policy := tree.get("policy")) and policy["kind"] != "classic":
        if policy["config"].get("epsilon_start") == 1:  # the default, whatever the agent knew
            policy["config"]["epsilon_start"] = None
        policy["weights"] = _weights(policy["weights"])
        if learner := tree.get("agent", {}).get("learner"):
            learner["actor"] = _weights(learner["actor"])
            learner["state"] = _state(learner["state"], policy["config"])
            if behaviour := learner.get("behaviour"):
                learner["behaviour"] = {k: x for k, x in behaviour.items() if k not in _EXPLORING}
    if "learner" in tree:  # this and `config` are sections of a run on the device
        tree["learner"] = _state(tree["learner"], tree["config"])
        tree["state"] = {
            path: x
            for path, x in tree["state"].items()
            if not ("/behaviour/" in path and path.rpartition("/")[2] in _EXPLORING)
        }


def _weights(old: Saved) -> Saved:
    new = {}
    for path, array in old.items():
        path = path.replace("memoryless/", "reactive/", path.startswith("memoryless/"))
        if path.endswith("normaliser/return_square"):
            bound, folder = _BOUND * 2 * np.sqrt(array), path.removesuffix("return_square")
            new[f"{folder}lowest_return"] = np.asarray(-bound)
            new[f"{folder}highest_return"] = np.asarray(bound)
        if not path.endswith("normaliser/reward_mean"):
            new[path] = array
    return new


def _state(old: Saved, config: Saved) -> Saved:
    """Where the policy was not yet an average, that starts at the weights that it was."""
    new, policy = _weights(old), "target/" if config["target_every"] == 1 else "params/"
    if not any(path.startswith("average/") for path in new):
        kept = [path for path in new if path.startswith(policy)]
        new |= {path.replace(policy, "average/", 1): new[path] for path in kept}
    return new
