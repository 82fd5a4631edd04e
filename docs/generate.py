"""A MkDocs hook that writes the reference for settings and flags from the code itself."""

import argparse
import dataclasses
import functools
from typing import Any

from episodic_rl.cli import parser
from episodic_rl.config import AgentConfig, DQNConfig, RecurrentConfig
from episodic_rl.config.fields import expected


def settings(config: Any, others: Any = None) -> str:
    """Returns a table of the shared fields, with both defaults, or of one agent's own fields."""
    shared = {field.name for field in dataclasses.fields(AgentConfig)}
    lines = ["| Field | Default | Meaning | Takes |", "|---|---|---|---|"]
    for field in dataclasses.fields(config):
        if (field.name in shared) == bool(others):
            default = f"`{field.default!r}`"
            if others and (other := getattr(others, field.name)) != field.default:
                default += f"<br>DQN: `{other!r}`"
            cells = f"`{field.name}`", default, field.metadata["help"], expected(field)
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def presets() -> str:
    """Returns what each preset sets."""
    return "\n".join(
        f"- **`{name}`**: " + ", ".join(f"`{key}={value!r:.40}`" for key, value in fields.items())
        for name, fields in RecurrentConfig.PRESETS.items()
    )


def commands() -> str:
    """Returns a section for each command, without the flags that are settings."""
    lines = []
    for name, command in parser.build()[1].items():
        lines += [f"## {name}", "", command.description, "", "| Argument | Meaning |", "|---|---|"]
        for action in command._positionals._group_actions + command._optionals._group_actions:
            if not isinstance(action, argparse._HelpAction):
                names = ", ".join(f"`{n}`" for n in action.option_strings or [action.dest.upper()])
                choices = f"{' or '.join(action.choices)}. " if action.choices else ""
                lines.append(f"| {names} | {choices}{action.help} |")
        lines.append("")
    return "\n".join(lines)


PARTS = {
    "shared settings": functools.partial(settings, RecurrentConfig, DQNConfig),
    "recurrent settings": functools.partial(settings, RecurrentConfig),
    "classic settings": functools.partial(settings, DQNConfig),
    "presets": presets,
    "commands": commands,
}


def on_page_markdown(markdown: str, **_: Any) -> str:
    for name, write in PARTS.items():
        if (mark := f"<!-- generated: {name} -->") in markdown:
            markdown = markdown.replace(mark, write())
    return markdown
