"""Programs are written against `interface.txt`. Lines may be added to it, and none may go."""

import dataclasses
import inspect
from pathlib import Path

import episodic_rl as erl
from episodic_rl import buffers, envs, errors, jax_envs
from episodic_rl.cli import parser
from episodic_rl.recurrent.on_device import DeviceRun
from episodic_rl.reports.memory import MemoryReport

PINNED = Path(__file__).with_name("interface.txt")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def describe(name, thing):
    if dataclasses.is_dataclass(thing):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
    elif hasattr(thing, "_fields"):
        yield from (f"{name}.{field}" for field in thing._fields)
    elif inspect.isclass(thing) and (
        issubclass(thing, BaseException) or "Protocol" in str(thing.__mro__)
    ):
        yield name
    else:
        yield f"{name}{signature(thing)}"
    for key, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
        home = getattr(getattr(member, "fget", member), "__module__", None) or ""
        if home.startswith("episodic_rl") and not key.startswith("_"):
            yield f"{name}.{key}{signature(member) if callable(member) else ''}"


def interface():
    public = {"DeviceRun": DeviceRun, "MemoryReport": MemoryReport}
    for name in ("ArchiveError", "DivergedError", "EnvError", "Interrupted", "Notice"):
        public[f"errors.{name}"] = getattr(errors, name)
    for module in (erl, envs, jax_envs, erl.torch, buffers):
        prefix = module.__name__.replace("episodic_rl", "erl")
        public |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    lines = {line for name, thing in public.items() for line in describe(name, thing)}
    for name, command in parser.build()[1].items():
        lines |= {f"episodic-rl {name} {flag}" for flag in command._option_string_actions}
    return sorted(lines)


def test_the_public_names_and_signatures_are_the_pinned_ones():
    assert interface() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(interface()) + "\n")
