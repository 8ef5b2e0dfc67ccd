"""`promote`, `rollback`, `evaluate` and `sign`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ropewalk.cli.options import AsJson, Ref, length_option
from ropewalk.cli.output import print_json, print_table
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.rollout import Step

if TYPE_CHECKING:
    from ropewalk.release.lifecycle import Switch

app = typer.Typer()

Expect = Annotated[
    str | None, typer.Option(metavar="REF", help="Change nothing unless this release is live.")
]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the ledger.")]


def _print_switch(switch: "Switch", as_json: bool) -> None:
    before, after, error = switch
    if as_json:
        print_json(
            {"live": after.live, "previous": before.live} | ({"trial": after.trial} if after.trial else {})
        )
    elif before.live != after.live:
        print(f"{after.live[:SHORT]} is live, in place of {before.live[:SHORT]}.")
    elif after.trial and after.trial != before.trial:
        print(
            f"{after.trial.release[:SHORT]} is at the step {after.trial.step}. "
            f"{after.live[:SHORT]} stays the default."
        )
    elif before.trial and not after.trial:
        print(
            f"The rollout of {before.trial.release[:SHORT]} has ended. "
            f"{after.live[:SHORT]} serves everything."
        )
    else:
        print(f"{after.live[:SHORT]} was already live.")
    if error:
        raise Refusal(
            f"The ledger stands, and the deploy hook failed: {error}. To call it again: promote live"
        )


@app.command()
def promote(
    context: typer.Context,
    ref: Ref,
    step: Annotated[Step | None, typer.Option("--to", help="Take one step of a rollout.")] = None,
    expect: Expect = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Verify a release that passed its gates, and make it live."""
    from ropewalk.release import lifecycle

    _print_switch(lifecycle.promote(context.obj, ref, step=step, expect=expect, reason=reason), as_json)


@app.command()
def rollback(
    context: typer.Context,
    to: Annotated[str | None, typer.Option(metavar="REF", help="Go back as far as this release.")] = None,
    expect: Expect = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """End a rollout, or else restore the release that was live before the last promotion."""
    from ropewalk.release import lifecycle

    _print_switch(lifecycle.rollback(context.obj, to=to, expect=expect, reason=reason), as_json)


@app.command()
def evaluate(
    context: typer.Context,
    ref: Ref,
    endpoint: Annotated[str, typer.Option(metavar="URL", help="An OpenAI-compatible server.")],
    model: Annotated[str | None, typer.Option(help="The server's name for it, if it lists several.")] = None,
    max_length: Annotated[int | None, length_option(help="That of the export. Default: the target.")] = None,
    corpus: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Text to send. Default: python-stdlib.")
    ] = None,
    items: Annotated[int, typer.Option(min=2, help="Requests at each length.")] = 8,
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="The most requests at once.")] = 4,
    as_json: AsJson = False,
) -> None:
    """Check that a server runs the release, and keep the result for a rollout's next step."""
    from ropewalk.api.endpoint import Server, check_endpoint
    from ropewalk.cli.progress import Display
    from ropewalk.contracts.sources import STDLIB
    from ropewalk.release.ledger import Ledger
    from ropewalk.release.lookup import open_release
    from ropewalk.release.rollout import ENDPOINT_EVIDENCE

    project, server = context.obj, Server(endpoint, model)
    entries, bundle = len(Ledger(project).entries), open_release(project, ref)
    with Display() as display:
        found = check_endpoint(
            bundle,
            server,
            corpus or [STDLIB],
            longest=max_length,
            items=items,
            concurrency=concurrency,
            entries=entries,
            report=display.reporter("requests"),
        )
    found.write(
        project.attestations / bundle.digest / ENDPOINT_EVIDENCE.format(f"{found.time:%Y%m%dT%H%M%S%f}")
    )
    if as_json:
        print_json(found.model_dump() | {"passed": not found.failures})
    else:
        rows = [
            (
                format_length(each.length),
                f"{each.retrieved}/{each.requests}",
                each.release_retrieved,
                "" if each.agreement is None else f"{each.agreement:.0%}",
                each.errors,
                "" if each.p95_seconds is None else f"{each.p95_seconds:.2f} s",
                each.concurrency,
            )
            for each in found.lengths
        ]
        print_table(("length", "keys", "release's", "agreement", "errors", "p95", "at once"), rows)
        verdict = [f"Failed: {each}." for each in found.failures]
        print("", *verdict or [f"The server runs {bundle.digest[:SHORT]}."], sep="\n")
    raise typer.Exit(bool(found.failures))


@app.command()
def sign(
    context: typer.Context,
    ref: Ref,
    key: Annotated[
        Path | None, typer.Option(help="A private key in PEM. Default: the project's signing_key.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Verify a release and its base, and sign them."""
    from ropewalk.contracts.site import FILE, read_site, site_path
    from ropewalk.release import signatures
    from ropewalk.release.lookup import open_release

    project = context.obj
    if not key and not (name := read_site(project).signing_key):
        raise Refusal(f"Give --key, or set signing_key in {FILE}.")
    bundles = [open_release(project, ref, signed=False)]
    if base := bundles[0].manifest.parent_release_digest:
        bundles.append(open_release(project, base, signed=False))
    paths = {
        each.digest: signatures.sign(project, each, key or site_path(project, str(name))) for each in bundles
    }
    if as_json:
        print_json({"signatures": paths})
    else:
        print(f"Signed {' and its base '.join(digest[:SHORT] for digest in paths)}.")
