"""Stage results that a recipe does not use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from ropewalk.contracts.digests import DigestCache
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.files import remove_drafts
from ropewalk.contracts.jobs import Job, PinSpec, Pipeline
from ropewalk.contracts.project import STAGES, Project
from ropewalk.workflow.folder import JOB, StageFolder, stage_folders
from ropewalk.workflow.slurm import queued_jobs
from ropewalk.workflow.staleness import Inspector


@contextmanager
def leftover_stages(project: Project, pipeline: Pipeline | None) -> Iterator[list[StageFolder]]:
    """No run can start while this is open. With no pipeline, there are none."""
    if not pipeline:
        yield []
        return
    try:
        lock = project.lock("run").acquire(timeout=0)
    except Timeout:
        raise Refusal("A run is using the stages. Try again when it has ended.") from None
    with lock, DigestCache(project.digest_cache) as digest:
        if pipeline.resources.slurm and queued_jobs(project):
            raise Refusal("Slurm jobs are using the stages. Try again when they have ended.")
        remove_drafts(project.root / STAGES)
        stages, inspector = stage_folders(project), Inspector(project, digest)
        roots = [job.folder for job in pipeline.jobs]
        for job in pipeline.jobs:
            if isinstance(job.spec, PinSpec):
                roots += [
                    each.relative for each in stages if Path(str(job.local.model)).is_relative_to(each.path)
                ]
        for stage in stages:  # a user's own weights may exist nowhere else
            if stage.running or ((record := stage.record()) and inspector.replaced_weights(record.job)):
                roots.append(stage.relative)
        kept = _with_upstream(project, roots)
        yield [stage for stage in stages if stage.relative not in kept]


def _with_upstream(project: Project, roots: Sequence[Path]) -> set[Path]:
    kept, waiting = set(), list(roots)
    while waiting:
        if (folder := waiting.pop()) not in kept:
            kept.add(folder)
            if (path := project.root / folder / JOB).exists():
                waiting += Job.read(path).upstream.values()
    return kept
