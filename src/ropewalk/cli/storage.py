"""`push`, `pull`, `gc` and `repair`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ropewalk.cli.options import AsJson
from ropewalk.cli.output import print_json
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.files import discard, remove
from ropewalk.contracts.lengths import format_bytes
from ropewalk.contracts.project import STAGES

if TYPE_CHECKING:
    from ropewalk.release.transfer import Moved

app = typer.Typer()

RemoteName = Annotated[
    str | None,
    typer.Argument(
        metavar="[REMOTE]", help="A folder, a URL or a DVC remote's name. Default: the project's."
    ),
]


def _print_moved(verb: str, moved: "Moved", as_json: bool) -> None:
    if as_json:
        print_json(moved._asdict())
    else:
        print(
            f"{verb} {len(moved.releases)} release(s) and {moved.entries} ledger entries. "
            f"{str(moved.live)[:SHORT]} is live."
        )


@app.command()
def push(context: typer.Context, remote: RemoteName = None, as_json: AsJson = False) -> None:
    """Copy releases, their attestations and the ledger to a remote."""
    from ropewalk.release import transfer

    _print_moved("Pushed", transfer.push(context.obj, remote), as_json)


@app.command()
def pull(context: typer.Context, remote: RemoteName = None, as_json: AsJson = False) -> None:
    """Verify and take a remote's releases and history. What is live there becomes live here."""
    from ropewalk.release import transfer

    _print_moved("Pulled", transfer.pull(context.obj, remote), as_json)


@app.command()
def gc(
    context: typer.Context,
    stages: Annotated[
        str | None,
        typer.Option(metavar="RECIPE", help="Also remove stage results that this recipe does not use."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Remove without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what nothing needs any more, and remove it if you agree."""
    from ropewalk.release.garbage import remove_releases, unneeded_releases
    from ropewalk.release.ledger import Ledger
    from ropewalk.workflow.dag import plan_recipe
    from ropewalk.workflow.leftovers import leftover_stages

    project = context.obj
    releases = unneeded_releases(Ledger(project))
    with leftover_stages(project, plan_recipe(project, stages) if stages else None) as leftovers:
        paths = [*(project.releases / digest for digest in releases), *(stage.path for stage in leftovers)]
        sizes = {
            path: sum(each.stat().st_size for each in path.rglob("*") if each.is_file()) for path in paths
        }
        for path, size in sizes.items():
            print(
                f"{format_bytes(size):>10}  {path.relative_to(project.root)}",
                file=sys.stderr if as_json else sys.stdout,
            )
        agreed = yes or (bool(paths) and sys.stdin.isatty() and typer.confirm("Remove these?", err=True))
        if agreed:
            releases = remove_releases(project, releases)
            for stage in leftovers:
                discard(stage.path, project.root / STAGES)
    if as_json:
        print_json(
            {
                "releases": releases,
                "stages": [stage.relative for stage in leftovers],
                "bytes": sum(sizes.values()),
                "removed": agreed,
            }
        )
    elif not paths:
        print("There is nothing to remove.")
    else:
        print(
            f"Removed {len(releases) + len(leftovers)} folder(s)."
            if agreed
            else "Nothing was removed. To remove these, add --yes."
        )


@app.command()
def repair(
    context: typer.Context,
    ref: Annotated[str | None, typer.Argument(metavar="[REF]", help="Default: all that are needed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Restore releases from DVC, renew DVC's copies, and rebuild MLflow's registry."""
    from ropewalk.release import lifecycle

    project = context.obj
    needed = lifecycle.restore(project, ref)
    remove(project.mlflow_markers)
    ledger = lifecycle.repair(project)
    if as_json:
        print_json({"live": ledger.live, "intact": needed})
    else:
        print(f"Intact: {', '.join(digest[:SHORT] for digest in needed)}.")
