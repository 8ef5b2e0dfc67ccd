"""What a finished run produced."""

from typing import NamedTuple

from ropewalk.contracts.digests import canonical, file_digest
from ropewalk.contracts.files import write_bytes
from ropewalk.contracts.jobs import Pipeline
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.project import Project
from ropewalk.contracts.results import Evaluation, Verdict
from ropewalk.release.bundle import MANIFEST
from ropewalk.workflow.folder import RECORD, StageFolder
from ropewalk.workflow.work.context import EVALUATION, VERDICT


class Outcome(NamedTuple):
    verdict: Verdict
    baseline: Evaluation
    evaluation: Evaluation
    release: str | None
    """None if the run stopped before it registered one."""


def read_outcome(project: Project, pipeline: Pipeline) -> Outcome | None:
    """None if the run has not reached its gate."""
    stages = (StageFolder.of(project, job) for job in pipeline.jobs)
    done = {stage.name: stage.out for stage in stages if (stage.path / RECORD).exists()}
    if "gate" not in done:
        return None
    return Outcome(
        Verdict.read(done["gate"] / VERDICT),
        Evaluation.read(done["evaluate-base"] / EVALUATION),
        Evaluation.read(done["evaluate-candidate"] / EVALUATION),
        file_digest(done["seal"] / MANIFEST) if "register" in done else None,
    )


def metrics_of(verdict: Verdict) -> dict[str, float]:
    """The routed checks, and the export's short perplexity, under names such as `passkey_accuracy_8k`."""
    return {"passed": float(verdict.passed)} | {
        f"{check.gate}_{format_length(check.length)}": check.value
        for check in verdict.checks
        if check.required and (check.alone is None or check.gate == "exported_short_perplexity")
    }


def write_metrics(project: Project, pipeline: Pipeline) -> None:
    if outcome := read_outcome(project, pipeline):
        write_bytes(project.metrics, canonical(metrics_of(outcome.verdict)))
