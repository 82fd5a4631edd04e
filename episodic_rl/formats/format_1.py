"""Migrates format 1, which left sizes to the rules of its day. Those rules are frozen here."""

import math
from collections.abc import Iterator

import numpy as np

from episodic_rl.arrays import Saved
from episodic_rl.spaces import Leaf, Spec, rebuild

_USER_CODE = "<user code>"


def upgrade(tree: Saved) -> None:
    """Brings the sections that were read up to format 2, in place."""
    if "carries" in (buffer := tree.get("buffer", {})):
        buffer["carries"] = {
            "slots": np.arange(len(buffer["carries"])),
            "values": buffer["carries"],
        }
    if episodes := tree.get("episodes"):
        episodes["arrays"]["inputs"] = episodes["arrays"].pop("percept")
    if "policy" not in tree:
        return
    policy, agent = tree["policy"], tree.get("agent")
    policy["masked"] = False  # it was not recorded
    if policy["config"]["eval_every"] == 10_000:  # the default, which applied only in a run folder
        policy["config"]["eval_every"] = None
    leaves = Spec(rebuild(policy["spaces"][0])).leaves
    if policy["kind"] == "classic":
        policy["network"] = {"version": 1, "inputs": list(map(_input, leaves))}
        return
    policy["network"] = _network(policy, leaves)
    if agent:
        agent["learner"] = _learner(agent["learner"], policy, agent)
    policy["weights"] = _weights(policy["weights"])


def _input(leaf: Leaf) -> Saved:
    if leaf.categorical:
        return {"kind": "grid" if math.prod(leaf.shape) >= 9 else "categories", "convolutions": []}
    if leaf.dtype != np.uint8 or len(leaf.shape) < 2 or sorted(leaf.shape)[-2] < 8:
        return {"kind": "numbers", "convolutions": []}
    side = max(map(min, leaf.shape, leaf.shape[1:]))
    small = [[16, min(4, side), max(1, min(4, side) // 2)]]
    layers = [[32, 8, 4], [64, 4, 2], [64, 3, 1]] if side >= 36 else small
    return {"kind": "image", "convolutions": layers}


def _network(policy: Saved, leaves: list[Leaf]) -> Saved:
    config, horizon = policy["config"], policy["horizon"]
    names = [] if config["core"] == _USER_CODE else config["core"].split("+")
    own = {
        "attention": {"heads": 4, "window": min(horizon, 256)},
        "gla": {"heads": 4, "key_size": 8},
        "lru": {"modes": config["memory_size"] // 2},
    }
    shared = {"width": max(1, config["hidden_size"] // max(1, len(names)))}
    history = config["action_memory"] and config["use_previous_action"] and config["core"] != "none"
    few = np.prod(policy["spaces"][1]["high"] - policy["spaces"][1]["low"] + 1) <= 256
    return {
        "version": 1,
        "horizon": horizon,
        "inputs": list(map(_input, leaves)),
        "cores": [{"name": n, "version": 1, "sizes": shared | own.get(n, {})} for n in names],
        "action_history": {"traces": 4, "hidden": 16} if history and few else None,
        "arms": [],
        "factored": False,
        "changes": False,
        "damps_noise": False,
        "head_width": 0,
        "count_gain": 3,
    }


def _learner(old: Saved, policy: Saved, agent: Saved) -> Saved:
    config, length, limit = policy["config"], old["sequence_len"], agent["episode_limit"]
    # Whether carries were kept was decided by the rows' first length, which may since have fallen.
    room = (config["buffer_size"] // agent["num_envs"] - config["burn_in"]) // 2
    first = config["sequence_len"] or max(1, min(limit if limit and limit <= 2048 else 256, room))
    rows, devices = config["batch_size"] or max(2, round(400 / length)), config["devices"]
    layout = {
        "sequence_len": length,
        "stores_carry": config["stored_carry"] and not (limit and limit <= first <= 256),
        "rows": -(-rows // devices) * devices,
        "updates": 4,
    }

    def named(prefix: str, vector: np.ndarray) -> Saved:
        shapes = dict(_leaves(policy["weights"]["params"]))
        parts = np.split(vector, np.cumsum([x.size for x in shapes.values()])[:-1])
        pairs = zip(shapes.items(), parts)
        return {f"{prefix}/{_renamed(k)}": part.reshape(x.shape) for (k, x), part in pairs}

    state, (count, first_moment, second_moment) = old["state"], old["state"]["optimiser"]
    arrays = named("params", state["params"]) | named("target", state["target"])
    arrays |= named("optimiser/mu", first_moment) | named("optimiser/nu", second_moment)
    arrays |= {f"normaliser/{name}": value for name, value in state["normaliser"].items()}
    arrays |= {"optimiser/count": count, "updates": state["updates"]}
    if config["core"] == _USER_CODE:
        arrays["seed"] = np.zeros((), np.uint32)
    kept = {name: old[name] for name in ("report", "waiting")}
    return {
        "state": arrays,
        "actor": _weights(old["actor"]),
        "layout": layout,
        "inherits": False,
        **kept,
    }


def _weights(old: Saved) -> Saved:
    params = {f"params/{_renamed(path)}": x for path, x in _leaves(old["params"])}
    return params | {f"normaliser/{name}": x for name, x in old["normaliser"].items()}


def _leaves(tree: Saved, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yields paths and arrays in the order in which format 1 joined them into a vector."""
    for name, part in sorted(tree.items()):
        if isinstance(part, dict):
            yield from _leaves(part, f"{prefix}{name}/")
        else:
            yield prefix + name, part


def _renamed(path: str) -> str:
    block, _, name = path.partition("/")
    if block in ("encoder", "head") or block.startswith("mix_"):
        name = {"scale": "norm/scale", "shift": "norm/bias"}.get(name, name)
    return f"{block}/{name}"
