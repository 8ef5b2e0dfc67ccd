"""`generate` and `audit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ropewalk.cli.options import AsJson, RefOrPath
from ropewalk.cli.output import print_json
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import read_text
from ropewalk.contracts.lengths import format_length

app = typer.Typer()

_MAX_PROMPT_CHARACTERS = 2**26


@app.command()
def generate(
    context: typer.Context,
    ref: RefOrPath,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Default: --file, or standard input.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="A UTF-8 file that holds the prompt.")] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = 64,
    chat: Annotated[bool, typer.Option("--chat", help="Send it as a user's message.")] = False,
    as_json: AsJson = False,
) -> None:
    """Continue a prompt greedily, under one release and one regime."""
    from ropewalk.release.lookup import open_release

    if (prompt is not None and file) or (prompt is None and not file and sys.stdin.isatty()):
        raise Refusal("Give the prompt one way: --prompt, --file, or standard input.")
    text = read_text(file or Path("/dev/stdin"), limit=_MAX_PROMPT_CHARACTERS) if prompt is None else prompt
    bundle = open_release(context.obj, ref)
    from ropewalk.api.load import complete

    completion = complete(bundle, text, max_new_tokens, chat)
    if as_json:
        print_json(completion)
    else:
        print(completion.text)


@app.command()
def audit(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hugging Face name, a folder or a config.json.")
    ],
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Say whether this one has the same phases.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Reconstruct a checkpoint's positions from its config, and flag what looks wrong."""
    from ropewalk.api.audit import read_checkpoint
    from ropewalk.rope import audit as auditing
    from ropewalk.rope.reconstruction import first_difference

    config, limit = read_checkpoint(model)
    geometry, findings = auditing.audit(config, limit)
    comparison = {}
    if against:
        other = read_checkpoint(against)[0]
        derived = geometry.regimes and auditing.audit(other, None)[0].regimes
        difference = (
            first_difference(config, other)
            if derived
            else "One of them has no rotary phases that can be derived."
        )
        comparison = {"same_phases": not difference, "difference": difference}
    if as_json:
        print_json(geometry.model_dump() | {"findings": findings} | comparison)
        return
    if geometry.regimes:
        print(
            f"RoPE ({geometry.rope_type}) on {geometry.rotary_width} dimensions of each head. "
            f"Cache identity {str(geometry.cache_identity)[:SHORT]}."
        )
    for band in geometry.regimes:
        rates = f"{band.frequencies[0]:.4g} to {band.frequencies[-1]:.4g} rad a token"
        print(f"  up to {format_length(band.limit)}: {rates}, attention factor {band.attention_factor:.4g}")
    for finding in findings:
        print(f"{finding.severity}: {finding.message}")
    if against:
        print(f"The phases differ. {difference}" if difference else "The phases are the same.")
