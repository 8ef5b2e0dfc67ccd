"""`status`, `promote`, `rollback`, `verify`, `export` and `report`."""

from pathlib import Path
from typing import Annotated

import typer

from ropewalk.cli.output import AsJson, command_line, length_option, print_json, print_table
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.lengths import format_length

app = typer.Typer()

Ref = Annotated[str, typer.Argument(metavar="REF", help="latest, live, base, or a digest or its prefix.")]
RefOrPath = Annotated[
    str, typer.Argument(metavar="REF", help="latest, live, base, a digest or its prefix, or a folder.")
]
_HISTORY_SHOWN = 10


@app.command()
def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show running stages, releases and history."""
    from ropewalk.cli.pace import describe_progress
    from ropewalk.release.lifecycle import repair
    from ropewalk.workflow.folder import stage_folders

    project = context.obj
    ledger = repair(project)
    running = {
        stage.name: describe_progress(stage.events().read())
        for stage in stage_folders(project)
        if stage.running
    }
    if as_json:
        releases = [
            {"digest": digest, "path": project.releases / digest, **registration.model_dump()}
            for digest, registration in ledger.releases.items()
        ]
        history = [
            entry.model_dump(include={"number", "time", "action", "release"}) for entry in ledger.entries
        ]
        print_json({"live": ledger.live, "releases": releases, "running": running, "history": history})
        return
    for name, progress in running.items():
        print(f"Running {name}: {progress}")
    if not ledger.entries:
        print(f"No release yet. Make one with: {command_line(project, 'run RECIPE')}")
        return
    rows = [
        (
            digest[:SHORT],
            format_length(each.max_length),
            "(base)" if each.base is None else "passed" if each.passed else "failed",
            "live" if digest == ledger.live else "",
        )
        for digest, each in ledger.releases.items()
    ]
    print_table(("release", "window", "gates", ""), rows)
    print()
    recent = ledger.entries[-_HISTORY_SHOWN:]
    print_table(
        ("entry", "time (UTC)", "action", "release"),
        [
            (entry.number, f"{entry.time:%Y-%m-%d %H:%M:%S}", entry.action, entry.release[:SHORT])
            for entry in recent
        ],
    )


def _print_switch(before: str | None, live: str, as_json: bool) -> None:
    if as_json:
        print_json({"live": live, "previous": before})
    elif before == live:
        print(f"{live[:SHORT]} was already live.")
    else:
        print(f"{live[:SHORT]} is live, in place of {str(before)[:SHORT]}.")


@app.command()
def promote(context: typer.Context, ref: Ref, as_json: AsJson = False) -> None:
    """Verify a release that passed its gates, and make it live."""
    from ropewalk.release import lifecycle

    _print_switch(*lifecycle.promote(context.obj, ref), as_json)


@app.command()
def rollback(context: typer.Context, as_json: AsJson = False) -> None:
    """Restore the release that was live before the last promotion."""
    from ropewalk.release import lifecycle

    _print_switch(*lifecycle.rollback(context.obj), as_json)


@app.command()
def verify(context: typer.Context, ref: RefOrPath, as_json: AsJson = False) -> None:
    """Check every byte of a release against its manifest."""
    from ropewalk.release.lookup import open_release

    bundle = open_release(context.obj, ref)
    files = len(bundle.manifest.files)
    if as_json:
        print_json({"digest": bundle.digest, "path": bundle.folder, "files": files, "passed": bundle.passed})
    else:
        gates = "" if bundle.passed else " It failed its gates."
        print(f"Release {bundle.digest[:SHORT]} is intact: {files} files match its manifest.{gates}")


@app.command()
def export(
    context: typer.Context,
    ref: RefOrPath,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    max_length: Annotated[int | None, length_option(help="The longest request. Default: the target.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a folder that stock runtimes load, with one map for every length."""
    from ropewalk.release import export as exporting
    from ropewalk.release.lookup import open_release

    note = exporting.export(open_release(context.obj, ref), folder, max_length)
    if as_json:
        print_json({"path": folder.resolve(), **note.model_dump()})
    else:
        print(f"Exported {note.release_digest[:SHORT]} to {folder}, for up to {note.max_length:,} tokens.")


@app.command()
def report(
    context: typer.Context,
    ref: RefOrPath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path("report.html"),
    as_json: AsJson = False,
) -> None:
    """Write one self-contained HTML page of a release's verdict and evidence."""
    from ropewalk.contracts.files import write_bytes
    from ropewalk.release.bundle import require_outside_releases
    from ropewalk.release.lookup import open_release
    from ropewalk.workflow.outcome import report_page

    bundle = open_release(context.obj, ref)
    require_outside_releases(out)
    write_bytes(out, report_page(context.obj, bundle).encode())
    if as_json:
        print_json({"path": out.resolve(), "release": bundle.digest, "passed": bundle.passed})
    else:
        print(f"Wrote the report of {bundle.digest[:SHORT]} to {out}.")
