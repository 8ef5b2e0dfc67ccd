"""`status`, `verify`, `export`, `report` and `diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ropewalk.cli.options import AsJson, RefOrPath, length_option
from ropewalk.cli.output import command_line, print_json, print_table
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.lengths import format_length

if TYPE_CHECKING:
    from ropewalk.contracts.history import Entry

app = typer.Typer()

_HISTORY_SHOWN, _CHANGES_SHOWN = 10, 30


@app.command()
def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show running stages, releases and history."""
    from ropewalk.cli.pace import describe_progress
    from ropewalk.release.hook import hook_fault
    from ropewalk.release.lifecycle import repair
    from ropewalk.workflow.folder import stage_folders

    project = context.obj
    ledger = repair(project)
    running = {
        stage.name: describe_progress(stage.events().read())
        for stage in stage_folders(project)
        if stage.running
    }
    trial, fault = ledger.routing.trial if ledger.entries else None, hook_fault(ledger)
    here = {path.name for path in project.releases.glob("*")}
    if as_json:
        releases = [
            {
                "digest": digest,
                "path": project.releases / digest,
                "present": digest in here,
                **dict(registration),
            }
            for digest, registration in ledger.releases.items()
        ]
        shown = ("number", "time", "action", "release", "actor", "reason")
        history = [
            {key: getattr(entry, key) for key in shown} | {"step": _step(entry)} for entry in ledger.entries
        ]
        print_json(
            {
                "live": ledger.live,
                "trial": trial,
                "hook_error": fault,
                "releases": releases,
                "running": running,
                "history": history,
            }
        )
        return
    for name, progress in running.items():
        print(f"Running {name}: {progress}")
    if not ledger.entries:
        print(f"No release yet. Make one with: {command_line(project, 'run RECIPE')}")
        return
    roles = ({trial.release: trial.step} if trial else {}) | {ledger.routing.live: "live"}
    rows = [
        (
            digest[:SHORT],
            format_length(each.max_length),
            "(base)" if each.base is None else "passed" if each.passed else "failed",
            roles.get(digest, "" if digest in here else "not here"),
        )
        for digest, each in ledger.releases.items()
    ]
    print_table(("release", "window", "gates", ""), rows)
    print()
    recent = [
        (
            entry.number,
            f"{entry.time:%Y-%m-%d %H:%M:%S}",
            f"{entry.action} {_step(entry) or ''}",
            entry.release[:SHORT],
            entry.actor or "",
            entry.reason or "",
        )
        for entry in ledger.entries[-_HISTORY_SHOWN:]
    ]
    print_table(("entry", "time (UTC)", "action", "release", "by", "why"), recent)
    if fault:
        print(f"\nThe deploy hook failed: {fault}. To call it again: {command_line(project, 'promote live')}")


def _step(entry: "Entry") -> str | None:
    return entry.routing.trial.step if entry.action == "promote" and entry.routing.trial else None


@app.command()
def verify(context: typer.Context, ref: RefOrPath, as_json: AsJson = False) -> None:
    """Check every byte of a release against its manifest, and its signature if a key is trusted."""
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
    from ropewalk.api import export as exporting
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


@app.command()
def diff(context: typer.Context, old: RefOrPath, new: RefOrPath, as_json: AsJson = False) -> None:
    """Show what differs between two releases: model, recipe, maps, data and scores."""
    from ropewalk.release.differences import differences
    from ropewalk.release.lookup import open_release

    first, second = (open_release(context.obj, ref, signed=False) for ref in (old, new))
    found = {
        section: changes for section, changes in differences(first, second).items() if changes or as_json
    }
    if as_json:
        print_json({"old": first.digest, "new": second.digest} | found)
        return
    for section, changes in found.items():
        rows = [(name, *("" if each is None else each for each in pair)) for name, pair in changes.items()]
        more = (
            [(f"and {len(rows) - _CHANGES_SHOWN} more, in --json", "", "")] if rows[_CHANGES_SHOWN:] else []
        )
        print_table((section, first.digest[:SHORT], second.digest[:SHORT]), rows[:_CHANGES_SHOWN] + more)
        print()
    if not found:
        print("They have the same model, recipe, maps, data and scores.")
