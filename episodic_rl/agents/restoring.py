"""Reading an agent back from a file, with any change of its settings or its env."""

import dataclasses
from collections.abc import Callable, Mapping

from episodic_rl.arrays import Saved
from episodic_rl.config import AgentConfig
from episodic_rl.envs.source import EnvKwargs, EnvLike, EnvSource
from episodic_rl.errors import ArchiveError, notify
from episodic_rl.formats import archive
from episodic_rl.policies.actor import QFunction
from episodic_rl.runs.learner import ENV, Origin
from episodic_rl.runs.run import Run, Spaces
from episodic_rl.spaces import rebuild

Parts = Mapping[str, object]  # the user's own code, by the names of the arguments that take it


@dataclasses.dataclass(frozen=True)
class Kind:
    """How one kind of agent is built and read back.

    Attributes:
        settings: The class of its settings.
        start: Makes a run of `(envs, config, seed, parts, origin)`.
        config: Returns a saved policy's settings, as this machine can run them.
        q_function: Returns a saved policy's network.
    """

    settings: type[AgentConfig]
    start: Callable[..., Run]
    config: Callable[[Saved, Parts], AgentConfig]
    q_function: Callable[[Saved, Parts], QFunction]


def load_run(
    kind: Kind,
    path: archive.PathLike,
    env: EnvLike | None,
    env_kwargs: EnvKwargs | None,
    parts: Parts,
    fields: Mapping[str, object],
    replay: bool = True,
) -> Run:
    """Returns a saved run. Without `replay` it reads little, and is good for evaluation."""
    sections = (
        "policy",
        "progress",
        "agent",
        *(("buffer", "dataset", "episodes") if replay else ()),
    )
    kind.settings.check_names(fields)
    with archive.reading(archive.saved_file(path), *sections, streamed=True) as saved:
        if "agent" not in saved:
            raise ArchiveError(
                "holds no agent, but only a policy or a buffer; use load_policy, init_from= of a "
                "new agent, the buffer's load, or `episodic-rl eval` on its run folder (with "
                "--best for best.erl)"
            )
        policy, agent = saved["policy"], saved["agent"]
        if policy["kind"] != kind.settings.KIND:
            raise ArchiveError(
                f"holds a {policy['kind']} agent, which a {kind.settings.KIND} one cannot load"
            )
        before = dataclasses.replace(kind.config(policy, parts), num_envs=agent["num_envs"])
        config = kind.settings.build(before, fields)
        config.check_same_network(before.to_dict())
        changed = {name for name in fields if getattr(config, name) != getattr(before, name)}
        envs: EnvSource | Spaces = rebuild(policy["spaces"][0]), rebuild(policy["spaces"][1])
        if agent["rng"] or env is not None:
            envs = EnvSource.from_description(agent["env"], env, env_kwargs)
            envs.check_spaces(*map(rebuild, policy["spaces"]))
            changed |= {ENV} if _is_another(envs, agent, replay, bool(env_kwargs)) else set()
        origin = Origin(saved, policy, frozenset(changed))
        return kind.start(envs, config, saved["progress"]["seed"], parts, origin)


def _is_another(envs: EnvSource, agent: Saved, replay: bool, meant: bool) -> bool:
    """Whether replay has to be laid out afresh for this env."""
    old, new = agent["episode_limit"], envs.episode_limit
    if not agent["rng"]:
        return True
    if None in (old, new) or old == new:
        envs.episode_limit = old  # replay was sized by it
        return False
    about = f"the env's step limit is {new}, but the agent was trained with {old}"
    if replay:
        about += ", so replay starts afresh; for fresh schedules too, use init_from= of a new agent"
    if replay or not meant:
        notify(about if meant else f"{about}; if that is not meant, pass env_kwargs=")
    return True
