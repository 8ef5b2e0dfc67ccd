"""One search with no workflow."""

from collections.abc import Sequence
from pathlib import Path

from ropewalk.api.subject import Subject
from ropewalk.contracts.digests import digest_of, file_digest
from ropewalk.contracts.jobs import VERSIONS
from ropewalk.contracts.journal import Report, ignore
from ropewalk.contracts.results import MapFile
from ropewalk.contracts.settings import Searched
from ropewalk.corpus.codec import Tokens
from ropewalk.engine.source import files_in
from ropewalk.search.problem import Problem, make_samples
from ropewalk.search.run import search


def search_map(
    subject: Subject,
    sequences: Sequence[Tokens],
    settings: Searched,
    seed: int = 0,
    *,
    traces: Path | None = None,
    report: Report = ignore,
    devices: int = 1,
) -> MapFile:
    """Search on the first `settings.documents` sequences.

    Every candidate goes into a file in `traces` that is named after the whole problem, so the same
    search resumes from it and no other does.
    """
    sequences = sequences[: settings.documents]
    samples = make_samples(sequences, settings, "search", subject.architecture, subject.codec, seed)
    problem = Problem(
        subject.folder, subject.architecture, subject.precision, len(sequences[0]), {"search": samples}
    )
    trace = None
    if traces:
        model = [file_digest(subject.folder / name) for name in files_in(subject.folder)]
        text = [sample.tokens.tolist() for sample in samples]
        name = digest_of(
            [VERSIONS["search"], model, subject.architecture, subject.precision, text, settings, seed]
        )
        trace = traces / f"{name[:16]}.jsonl"
    return search(problem, settings, seed, trace=trace, report=report, devices=devices)
