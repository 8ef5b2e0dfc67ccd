"""A folder for stock runtimes, which can hold only one map."""

from pathlib import Path

from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import copy_files, staged
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.manifest import ExportNote
from ropewalk.engine.source import WEIGHTS, dress, files_in
from ropewalk.release.bundle import Bundle
from ropewalk.rope.regimes import regime_for

NOTE = "ropewalk-export.json"


def export(bundle: Bundle, destination: Path, max_length: int | None = None) -> ExportNote:
    """Use the map of the regime that covers `max_length`, if it passed the gates alone."""
    manifest, verdict = bundle.manifest, bundle.verdict
    position = manifest.position_contract
    length = max_length or position.target.limit
    regime = regime_for(position, length)
    subject = f"The {format_length(regime.limit)} map of release {bundle.digest[:SHORT]}"
    if regime.map.start_tokens:
        raise Refusal(
            f"{subject} leaves its first {regime.map.start_tokens} tokens unscaled, which no stock runtime "
            "implements. Use ropewalk.load, or search again without start_tokens."
        )
    if verdict and regime.limit not in verdict.exportable:
        failed = [
            check.explanation for check in verdict.checks if check.alone == regime.limit and not check.passed
        ]
        others = ", ".join(map(format_length, verdict.exportable)) or "none"
        raise Refusal(f"{subject} failed alone: {'; '.join(failed)}. Lengths that can be exported: {others}.")
    if verdict and verdict.split != "test":
        raise Refusal(f"{subject} was measured on the {verdict.split} split, not on test.")
    destination = destination.resolve()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise Refusal(f"{destination} already exists and is not an empty folder.")
    if destination.is_relative_to(bundle.folder):
        raise Refusal(f"{destination} is inside the release, which must not change.")

    note = ExportNote(
        release_digest=bundle.digest,
        model_digest=manifest.model_digest,
        map_digest=regime.map.digest,
        max_length=length,
    )
    with staged(destination) as draft:
        if verdict:
            copy_files(bundle.folder, files_in(bundle.folder, WEIGHTS), draft)
            limited = regime.model_copy(update={"limit": length})
            dress(draft, bundle.folder, position.geometry, limited, manifest.runtime_contract.cache_dtype)
        else:
            copy_files(bundle.folder, files_in(bundle.folder), draft)
        note.write(draft / NOTE)
    return note
