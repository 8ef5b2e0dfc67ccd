"""What a finished run produced."""

from contextlib import suppress
from typing import NamedTuple

from ropewalk.contracts.digests import canonical, file_digest
from ropewalk.contracts.dossier import EVIDENCE
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import Evaluation
from ropewalk.contracts.files import write_bytes
from ropewalk.contracts.jobs import Pipeline
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.project import Project
from ropewalk.contracts.verdict import Verdict
from ropewalk.evaluate.scores import accuracy
from ropewalk.release.bundle import MANIFEST, Bundle
from ropewalk.workflow.folder import RECORD, StageFolder, stage_folders
from ropewalk.workflow.work.context import BASELINE, EVALUATION, VERDICT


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
        Evaluation.read(done["gate"] / BASELINE),
        Evaluation.read(done["gate"] / EVALUATION),
        file_digest(done["seal"] / MANIFEST) if "register" in done else None,
    )


def metrics_of(verdict: Verdict) -> dict[str, float]:
    """The gates on quality, under names such as `passkey_accuracy_8k`, and each task's score."""
    metrics = {"passed": float(verdict.passed)}
    for check in verdict.checks:
        if check.is_quality:
            metrics[check.gate + (f"_{format_length(check.length)}" if check.length else "")] = check.value
    return metrics | {f"score_{task}": verdict.scores[task] for task in verdict.effective}


def write_metrics(project: Project, pipeline: Pipeline) -> None:
    if not (outcome := read_outcome(project, pipeline)):
        return
    write_bytes(project.metrics, canonical(metrics_of(outcome.verdict)))
    rows = [
        {
            "length": cell.length,
            "perplexity": cell.perplexity,
            "base_perplexity": base.perplexity,
            "passkey_accuracy": accuracy(cell.passkeys),
            "base_passkey_accuracy": accuracy(base.passkeys),
        }
        for base, cell in zip(outcome.baseline.routed, outcome.evaluation.routed, strict=True)
    ]
    write_bytes(project.plots, canonical(rows))


def scored_candidates(project: Project, evaluation: Evaluation) -> int:
    """How many models this project has scored on any of these test documents, as far as it still knows."""

    def documents(each: Evaluation) -> set[str]:
        cells = each.routed
        return {text.document for cell in cells for text in cell.texts} | {
            item.document for cell in cells for item in cell.passkeys
        }

    paths = [stage.out / EVALUATION for stage in stage_folders(project, "evaluate-candidate")]
    paths += project.releases.glob(f"*/{EVIDENCE}/{EVALUATION}")
    ours, models = documents(evaluation), {evaluation.model_digest}
    for path in paths:
        with suppress(Refusal):  # unfinished or damaged
            if (other := Evaluation.read(path)).split == evaluation.split and documents(other) & ours:
                models.add(other.model_digest)
    return len(models)


def report_page(project: Project, bundle: Bundle) -> str:
    from ropewalk.report.page import render_page

    if not bundle.verdict:
        raise Refusal(
            "The base is what releases are measured against. Ask for a release's report, such as latest."
        )
    dossier = bundle.dossier
    return render_page(dossier, bundle.digest, scored_candidates(project, dossier.evaluation))
