"""MLflow runs, derived from what stages have written. No stage talks to MLflow itself."""

import re
import time
from collections.abc import Iterator
from typing import Any

from ropewalk.contracts.evidence import Evaluation
from ropewalk.contracts.jobs import Job, Pipeline
from ropewalk.contracts.manifest import Manifest
from ropewalk.contracts.project import Project
from ropewalk.evaluate.scores import accuracy
from ropewalk.release.bundle import MANIFEST, Bundle
from ropewalk.release.registry import RELEASE_TAG, is_mirrored, note_mirrored, open_store, tolerating_mlflow
from ropewalk.workflow.folder import RECORD, StageFolder
from ropewalk.workflow.outcome import metrics_of, read_outcome, report_page
from ropewalk.workflow.staleness import output_digest
from ropewalk.workflow.work.context import EVALUATION

_PIPELINE, _ATTEMPT, _EVENTS, _PARENT = (
    "ropewalk.pipeline",
    "ropewalk.attempt",
    "ropewalk.events",
    "mlflow.parentRunId",
)
_REPORT = "ropewalk.report"
_BATCH = 900  # MLflow takes 1,000 values in one call


def claim_release(project: Project, pipeline_key: str, release: str) -> None:
    """Tag the pipeline's run, so that the release's registered version can point at it."""
    with tolerating_mlflow(), project.lock("tracking"):
        client, experiment = open_store(project)
        client.set_tag(_pipeline_run(client, experiment, pipeline_key), RELEASE_TAG, release)


def track(project: Project, pipeline: Pipeline) -> None:
    """Bring MLflow up to date with a pipeline. It can be called at any time, and any number of times."""
    with tolerating_mlflow(), project.lock("tracking"):
        stages = [StageFolder.of(project, job) for job in pipeline.jobs]
        done = [stage.record() if (stage.path / RECORD).exists() else None for stage in stages]
        if all(done) and is_mirrored(project, pipeline.key, done):
            return
        client, experiment = open_store(project)
        parent = _pipeline_run(client, experiment, pipeline.key)
        children = client.search_runs([experiment], f"tags.`{_PARENT}` = '{parent}'")
        known = {run.data.tags.get(_ATTEMPT, ""): run for run in children}
        for job, stage in zip(pipeline.jobs, stages, strict=True):
            _track_stage(client, experiment, parent, known, job, stage)
        if outcome := read_outcome(project, pipeline):
            if outcome.release:
                client.set_tag(parent, RELEASE_TAG, outcome.release)
                if client.get_run(parent).data.tags.get(_REPORT) != outcome.release:
                    folder = project.releases / outcome.release  # `register` has just verified it
                    bundle = Bundle(folder, outcome.release, Manifest.read(folder / MANIFEST))
                    client.log_text(parent, report_page(project, bundle), "report.html")
                    client.set_tag(parent, _REPORT, outcome.release)
            _log(
                client,
                parent,
                [(name, value, time.time(), 0) for name, value in metrics_of(outcome.verdict).items()],
            )
        failed = any(stage.failure() for stage in stages)
        client.update_run(parent, name=pipeline.recipe, status="RUNNING")
        if all(done) or failed:
            client.set_terminated(parent, "FAILED" if failed else "FINISHED")
        note_mirrored(project, pipeline.key, done)


def _pipeline_run(client: Any, experiment: str, key: str) -> str:
    runs = client.search_runs([experiment], f"tags.`{_PIPELINE}` = '{key}'")
    return str((runs[0] if runs else client.create_run(experiment, tags={_PIPELINE: key})).info.run_id)


def _track_stage(
    client: Any, experiment: str, parent: str, known: dict[str, Any], job: Job, stage: StageFolder
) -> None:
    from mlflow.entities import Param

    record = stage.record() if (stage.path / RECORD).exists() else None
    if not (attempt := record or stage.attempt()):
        return
    identity = f"{job.name} {job.key} {attempt.started}"
    run = known.get(identity)
    if run is None:
        tags = {_PARENT: parent, _ATTEMPT: identity, "ropewalk.key": job.key}
        run = client.create_run(experiment, int(attempt.started * 1000), tags, job.name)
    elif run.info.status == "FINISHED":
        return
    run_id = run.info.run_id
    values = job.parameters | {f"input.{role}": digest for role, digest in attempt.consumed.items()}
    client.log_batch(
        run_id,
        params=[
            Param(re.sub(r"[^\w./ -]", "_", key), str(value))
            for key, value in values.items()
            if key not in ("needs", "attachments")
        ],
    )
    events = stage.events().read()
    new = events[int(run.data.tags.get(_EVENTS, 0)) :]
    _log(
        client,
        run_id,
        [(name, value, event.time, event.step) for event in new for name, value in event.metrics.items()],
    )
    client.set_tag(run_id, _EVENTS, len(events))
    if record:
        if job.spec.kind == "gate":
            _log(client, run_id, list(_by_length(Evaluation.read(stage.out / EVALUATION), record.finished)))
        client.set_tag(run_id, "ropewalk.output", output_digest(record.products))
        client.set_terminated(run_id, "FINISHED", int(record.finished * 1000))
    else:
        client.update_run(run_id, "RUNNING" if stage.running else "FAILED" if stage.failure() else "KILLED")


Point = tuple[str, float, float, int]
"""A metric's name, value, time and step."""


def _by_length(evaluation: Evaluation, when: float) -> Iterator[Point]:
    for cell in evaluation.routed:
        yield "perplexity", cell.perplexity, when, cell.length
        yield "passkey_accuracy", accuracy(cell.passkeys), when, cell.length


def _log(client: Any, run_id: str, points: list[Point]) -> None:
    from mlflow.entities import Metric

    metrics = [Metric(name, value, int(when * 1000), step) for name, value, when, step in points]
    for start in range(0, len(metrics), _BATCH):
        client.log_batch(run_id, metrics=metrics[start : start + _BATCH])
