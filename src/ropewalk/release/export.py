"""A folder for stock runtimes, which can hold only one map."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import copy_files, staged
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.manifest import ExportNote
from ropewalk.contracts.position import Regime
from ropewalk.engine.source import CONFIG, WEIGHTS, dress, files_in
from ropewalk.release.bundle import Bundle, require_outside_releases
from ropewalk.rope.regimes import regime_for

NOTE = "ropewalk-export.json"


def write_export(
    bundle: Bundle, destination: Path, max_length: int | None, finish: Callable[[Path, Regime], None]
) -> ExportNote:
    """Use the map of the regime that covers `max_length`, if it passed the gates alone.

    `finish` is given the folder before it takes its name, unless it is the base's own files.
    """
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
        raise Refusal(
            f"{subject} failed alone: {'; '.join(failed or verdict.failures)}. "
            f"Lengths that can be exported: {others}."
        )
    if verdict and verdict.split != "test":
        raise Refusal(f"{subject} was measured on the {verdict.split} split, not on test.")
    destination = destination.resolve()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise Refusal(f"{destination} already exists and is not an empty folder.")
    require_outside_releases(destination)

    note = ExportNote(
        release_digest=bundle.digest,
        model_digest=manifest.model_digest,
        map_digest=regime.map.digest,
        max_length=length,
    )
    with _filling(destination) as draft:
        if verdict:
            copy_files(bundle.folder, files_in(bundle.folder, WEIGHTS), draft)
            limited = regime.model_copy(update={"limit": length})
            dress(draft, bundle.folder, position.geometry, limited, manifest.runtime_contract.cache_dtype)
            finish(draft, limited)
        else:
            copy_files(bundle.folder, files_in(bundle.folder), draft)
        note.write(draft / NOTE)
    return note


@contextmanager
def _filling(destination: Path) -> Iterator[Path]:
    """An existing folder may be a mount point or the working directory, so it is filled, not replaced."""
    if not destination.exists():
        with staged(destination) as draft:
            yield draft
        return
    with tempfile.TemporaryDirectory(dir=destination) as folder:
        yield Path(folder)
        # The config comes last, since nothing loads without it.
        for path in sorted(Path(folder).iterdir(), key=lambda path: path.name == CONFIG):
            path.rename(destination / path.name)
