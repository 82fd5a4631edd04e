"""Printing results as Markdown tables, and keeping them where the manual includes them."""

import os
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parents[1]
ROOT, RESULTS = HERE.parent, HERE / "results"


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Returns a table with its words to the left, and its figures to the right."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"
        return f"{value:,}" if isinstance(value, int) else value or ""

    def rule(column: int) -> str:
        figures = any(re.match(r"[-*\d]|over|not run", cell(row[column])) for row in rows)
        return "--:" if column and figures else "---"

    lines = [header, list(map(rule, range(len(header)))), *rows]
    return "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)


def publish(name: str, *parts: str) -> None:
    """Prints the parts, and writes them to `results/NAME.md`."""
    print(text := "\n".join(parts), flush=True)
    (RESULTS / f"{name}.md").write_text(text)


def processor() -> str:
    """Returns the CPU's name."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def machine(*packages: str) -> str:
    """Returns a line that names the CPU and the versions of Python and these packages."""
    versions = "".join(f", {name} {version(name)}" for name in packages)
    return (
        f"*{processor()}, {os.cpu_count()} cores. Python {platform.python_version()}{versions}.*\n"
    )
