"""What each command does."""

import ast
import contextlib
import dataclasses
import functools
import importlib
import itertools
import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym

import episodic_rl as erl
from episodic_rl import loading, signals
from episodic_rl.agents.base import Agent, load_agent
from episodic_rl.buffers.base import checked_int
from episodic_rl.cli.settings import read_file
from episodic_rl.config import CONFIGS
from episodic_rl.envs.names import env_flag, is_plain_id
from episodic_rl.envs.source import EnvKwargs, EnvLike, EnvSource
from episodic_rl.errors import require, suggest
from episodic_rl.formats import archive
from episodic_rl.runs.evaluation import Evaluation, check_arguments, evaluate
from episodic_rl.runs.folder import (
    BEST,
    CHECKPOINT,
    CONFIG,
    POLICY,
    SEEDS,
    read_metrics,
    saved_file,
    seed_folders,
)
from episodic_rl.runs.loggers import say
from episodic_rl.runs.outputs import Outputs
from episodic_rl.runs.state import EVALUATION, seed_for, step_count

_RUN = {
    "env": None,
    "env_kwargs": None,
    "agent": None,
    "preset": None,
    "seed": 0,
    "total_steps": 100_000,
    "run_dir": None,
    "tensorboard": False,
}


def train(arguments: Namespace) -> None:
    """Trains each seed in turn."""
    run, options = _train_options(vars(arguments))
    env, kwargs = _resolve(run.env), _kwargs(run.env_kwargs)
    space = EnvSource(env, kwargs).action_space  # a mistake is reported before the slow imports
    run.agent = run.agent or ("sac" if isinstance(space, gym.spaces.Box) else "recurrent")
    config = _config(run, options)
    root = archive.as_path(run.run_dir) if run.run_dir else _new_folder(run.env)
    seeds = run.seed
    folders = {seed: root / f"seed-{seed}" if len(seeds) > 1 else root for seed in seeds}
    build = functools.partial(_agent_class(run.agent), env, config=config, env_kwargs=kwargs)
    if len(seeds) == 1:
        _train(build(seed=seeds[0]), run.total_steps, root, run.tensorboard)
        return
    with signals.deferred(patient=True):  # so that `resume` knows of every seed yet to start
        for seed, folder in folders.items():
            with contextlib.closing(build(seed=seed)) as agent, Outputs(agent.run) as outputs:
                outputs.open(run.total_steps, folder)
    for folder in folders.values():
        agent = _agent_class(run.agent).load(folder, env=env, env_kwargs=kwargs)
        _train(agent, run.total_steps, folder, run.tensorboard)


def resume(arguments: Namespace) -> None:
    """Trains each unfinished seed in turn."""
    if (run := archive.as_path(arguments.run)).is_file() and run.name != CHECKPOINT:
        raise ValueError(f"resume needs a run folder; copy {run} into a new one as {CHECKPOINT}")
    if checkpoints := sorted([*run.glob(SEEDS), *run.glob(f"seed-*/{SEEDS}")]):
        for checkpoint in checkpoints:
            _resume_on_device(checkpoint, arguments)
        return
    for folder, agent in _agents(arguments):
        total = arguments.total_steps or agent.run.progress.total_steps
        if agent.steps >= total:
            print(f"{folder} has finished at step {agent.steps:,}; --total-steps extends it")
        else:
            _train(agent, total, folder, arguments.tensorboard)


def eval(arguments: Namespace) -> None:
    """Prints each seed's greedy return."""
    check_arguments(arguments.episodes, arguments.seed or 0, arguments.max_steps)
    for file in _files(arguments):
        steps, result = _evaluate(file, arguments)
        figures = {"run": str(file.parent), "steps": steps, "mean": result.mean, "std": result.std}
        figures |= {"returns": result.returns.tolist(), "lengths": result.lengths.tolist()}
        print(json.dumps(figures) if arguments.json else f"{file.parent}: {result}")


def plot(arguments: Namespace) -> None:
    """Draws the runs in one picture."""
    path = arguments.output or Path(arguments.runs[0], "curves.png")
    erl.plot_runs(arguments.runs, path, x=arguments.x, metric=arguments.metric)
    print(f"Wrote {path}")


def record(arguments: Namespace) -> None:
    """Films the first seed."""
    folder, agent = next(_agents(arguments))
    options = {name: getattr(arguments, name) for name in ("episodes", "seed", "max_steps")}
    print(f"Wrote {erl.record_video(agent, arguments.output or folder / 'policy.gif', **options)}")


def diagnose(arguments: Namespace) -> None:
    """Prints and draws the first seed's memory report."""
    require("matplotlib", "plot")
    folder, agent = next(_agents(arguments))
    print(
        report := erl.memory_report(
            agent, episodes=arguments.episodes, max_steps=arguments.max_steps
        )
    )
    report.plot(path := arguments.output or folder / "memory.png")
    print(f"Wrote {path}")


def _train_options(flags: dict[str, Any]) -> tuple[Namespace, Any]:
    del flags["command"]
    options = (read_file(flags.pop("config")) if "config" in flags else {}) | flags
    words = ("agent", "preset", "core", "encoder", "replay", "trace")
    options |= {name: str(options[name]).lower() for name in words if name in options}
    options |= {name: None for name, value in options.items() if value == "none" and name != "core"}
    run = Namespace(**{name: options.pop(name, default) for name, default in _RUN.items()})
    if not isinstance(run.env, str):
        raise ValueError("train needs an env, as in: episodic-rl train CartPole-v1")
    if run.agent not in (None, *CONFIGS):
        raise ValueError(f"agent is {run.agent!r}; it must be one of {', '.join(CONFIGS)}")
    run.total_steps, run.seed = step_count(run.total_steps), _seeds(run.seed)
    if not isinstance(run.tensorboard, bool):
        raise ValueError(f"tensorboard is {run.tensorboard!r}; it must be true or false")
    return run, options


def _config(run: Namespace, options: dict[str, Any]) -> Any:
    kind = CONFIGS[run.agent]
    known = [*_RUN, *(field.name for field in dataclasses.fields(kind))]
    for name in options:
        if name not in known:
            hints = [f" It needs --agent {a}." for a, c in CONFIGS.items() if hasattr(c, name)]
            hint = hints[0] if hints else suggest(name, known)
            raise ValueError(f"{name!r} is not an option of the {run.agent} agent.{hint}")
    return kind.preset(run.preset, **options) if run.preset else kind.build(None, options)


def _seeds(given: object) -> list[int]:
    """Flattens `0 1`, `0,1` and `[0, 1]`."""
    parts = given if isinstance(given, list | tuple) else [given]
    seeds = [s for x in parts for s in (x if isinstance(x, list | tuple) else [x])]
    if not seeds or len(set(map(str, seeds))) < len(seeds):
        raise ValueError(f"seeds is {given!r}; give one or more different seeds")
    return [checked_int("seed", seed, 0) for seed in seeds]


def _train(agent: Agent, total: int, folder: Path, tensorboard: bool) -> None:
    agent.train(total, run_dir=folder, tensorboard=tensorboard)
    agent.close()
    where = shlex.quote(str(folder)) + env_flag(agent.run.envs.describe())
    say(f"Saved in {folder}. Next: episodic-rl eval {where}")


def _resume_on_device(checkpoint: Path, arguments: Namespace) -> None:
    run = checkpoint.absolute().parent.parent
    with archive.reading(checkpoint, "record") as saved:
        named, seeds = saved["record"]["env"], saved["record"]["seeds"]
    if named is None or not is_plain_id(named["id"]):
        raise ValueError(f"{run} used your own JaxEnv; call train_on_device with resume=True")
    total = json.loads(checkpoint.with_name(CONFIG).read_bytes())["total_steps"]
    options = {"seeds": seeds, "env_kwargs": ast.literal_eval(named["kwargs"]), "run_dir": run}
    options |= {name: part for name, part in _parts(arguments).items() if name != "network"}
    erl.enable_compilation_cache()
    erl.train_on_device(named["id"], arguments.total_steps or total, resume=True, **options)


def _evaluate(file: Path, arguments: Namespace) -> tuple[int, Evaluation]:
    """Returns how long a saved agent has trained, and how well it does."""
    options = arguments.episodes, arguments.seed, arguments.max_steps
    about = json.loads(summary.read_bytes()) if (summary := file.with_name(CONFIG)).exists() else {}
    if file.name != POLICY or "run_id" not in about or "device" in about:  # only agents name one
        run = _agent(file, arguments).run
        best = arguments.best and erl.load_policy(file.with_name(BEST), **_parts(arguments))
        return run.progress.steps, run.evaluate((best or run.policy()).q, *options)
    # A run on the device leaves each seed only its latest policy.
    if arguments.best:
        raise ValueError(f"{file.parent} was trained on the device, and has no {BEST}; drop --best")
    policy = erl.load_policy(file, **_parts(arguments))
    envs = EnvSource.from_description(about["env"], *_env(arguments))
    envs.check_spaces(policy.observation_space, policy.action_space)
    seed = seed_for(about["seed"], EVALUATION) if arguments.seed is None else arguments.seed
    how = about["config"]["num_envs"], False, about["config"]["use_action_mask"]
    steps = int(read_metrics(file.parent)["steps"].max(initial=0))
    return steps, evaluate(policy.q, envs, *how, arguments.episodes, seed, arguments.max_steps)


def _files(arguments: Namespace) -> list[Path]:
    run = archive.as_path(arguments.run)
    return [run] if run.is_file() else list(map(saved_file, seed_folders(run, CHECKPOINT, POLICY)))


def _agent(file: Path, arguments: Namespace) -> Agent:
    with archive.reading(file, "policy") as saved:
        kind = _agent_class(saved["policy"]["kind"])
    return load_agent(
        kind, file, *_env(arguments), _parts(arguments), arguments.command == "resume"
    )


def _env(arguments: Namespace) -> tuple[EnvLike | None, EnvKwargs | None]:
    return arguments.env and _resolve(arguments.env), _kwargs(arguments.env_kwargs)


def _agents(arguments: Namespace) -> Iterator[tuple[Path, Agent]]:
    return ((file.parent, _agent(file, arguments)) for file in _files(arguments))


def _agent_class(kind: str) -> Any:
    if kind != "classic":
        erl.enable_compilation_cache()
    return loading.agent_class(kind)


def _parts(arguments: Namespace) -> dict[str, object]:
    if arguments.code and not callable(_resolve(arguments.code)):
        raise ValueError(f"--code is {arguments.code!r}; it must be module:function")
    code = _resolve(arguments.code)() if arguments.code else {}
    return code if isinstance(code, dict) else {"core": code, "network": code}


def _resolve(name: str) -> Any:
    """Returns what `module:function` names. A Gymnasium id stays as it is."""
    if ":" not in name:
        return name
    where, _, attribute = name.rpartition(":")
    folder = Path(where).parent if where.endswith(".py") else os.getcwd()
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(Path(where).stem if where.endswith(".py") else where)
    except Exception as error:
        raise ImportError(f"cannot import {where}: {type(error).__name__}: {error}") from error
    if hasattr(module, attribute):
        return getattr(module, attribute)
    if attribute in gym.registry:
        return name
    raise ValueError(f"{where} has no {attribute!r}.{suggest(attribute, dir(module))}")


def _kwargs(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, dict | None):
        raise ValueError(f"env_kwargs is {value!r}; write it like '{{\"length\": 50}}'")
    return value


def _new_folder(env: str) -> Path:
    name = env.replace(":", "/").rpartition("/")[2]
    return next(
        path for n in itertools.count(1) if not (path := Path("runs", f"{name}-{n}")).exists()
    )
