"""The `ropewalk` command."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from ropewalk.cli import init, models, pipeline, releases, rollout, storage, tools
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.project import Project
from ropewalk.workflow.environment import quiet_libraries

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for commands in (init.app, pipeline.app, releases.app, rollout.app, storage.app, models.app, tools.app):
    app.add_typer(commands)


@app.callback()
def options(
    context: typer.Context,
    directory: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project directory.")] = Path(),
) -> None:
    """Extend a RoPE language model's context window, prove it, and release it."""
    context.obj = Project(directory)


def main() -> None:
    quiet_libraries()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII locale must not lose a result
    try:
        app(prog_name="ropewalk")
    except (Refusal, OSError) as error:
        print(f"ropewalk: {error}", file=sys.stderr)
        sys.exit(1)
