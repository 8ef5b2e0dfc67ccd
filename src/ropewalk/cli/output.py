"""Results go to standard output, as text or JSON. Everything else goes to standard error."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table

from ropewalk.contracts.project import Project

# File names and keys are text, never markup.
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_json(value: Any) -> None:
    print(json.dumps(json.loads(to_json(value, inf_nan_mode="strings")), indent=2))


def print_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    out.print(table)


def command_line(project: Project, arguments: str) -> str:
    """A command to type next, which works from the directory that the user is in."""
    where = "" if project.root == Path.cwd().resolve() else f"-C {shlex.quote(str(project.root))} "
    program = (
        "ropewalk"
        if shutil.which("ropewalk")
        else shlex.quote(os.path.relpath(Path(sys.executable).with_name("ropewalk")))
    )
    return f"{program} {where}{arguments}"
