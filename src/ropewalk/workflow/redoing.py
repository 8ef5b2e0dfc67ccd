"""The training that a run would do again."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from ropewalk.contracts.digests import DigestCache
from ropewalk.contracts.jobs import Job
from ropewalk.contracts.project import Project
from ropewalk.workflow.folder import StageFolder, stage_folders
from ropewalk.workflow.staleness import Inspector


class Redone(NamedTuple):
    name: str
    key: str | None
    """Of the earlier result, if it finished."""
    seconds: float


def redone_training(stale: Sequence[Job], project: Project) -> list[Redone]:
    """For each rung that would start anew: the longest training that it has had, finished or not."""
    found, rerun = [], {job.folder for job in stale}
    with DigestCache(project.digest_cache) as digest:
        for job in (job for job in stale if job.spec.kind == "finetune"):
            attempt = StageFolder.of(project, job).attempt()
            if (
                attempt
                and rerun.isdisjoint(job.upstream.values())
                and attempt.consumed == Inspector(project, digest).consumed(job)
            ):
                continue
            earlier = [
                Redone(job.name, stage.relative.name if stage.record() else None, _training_seconds(stage))
                for stage in stage_folders(project, job.name)
                if stage.record() or stage.saved_work()
            ]
            found += sorted(earlier, key=lambda each: each.seconds)[-1:]
    return found


def _training_seconds(stage: StageFolder) -> float:
    """The median leaves out the time between a kill and the next run."""
    events = stage.events().read()
    gaps = [after.time - before.time for before, after in pairwise(events)]
    return median(gaps) * events[-1].step if gaps else 0
