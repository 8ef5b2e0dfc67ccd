"""The stages that turn results into a registered release."""

from collections.abc import Iterator
from typing import Any

from ropewalk.contracts.digests import file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import Answers, Curves, Evaluation, Serving, SuiteScores
from ropewalk.contracts.jobs import VERSIONS, GateSpec, Job, Settings
from ropewalk.contracts.manifest import Manifest
from ropewalk.contracts.position import Position, Regime
from ropewalk.contracts.results import (
    DataManifest,
    FoundRegime,
    MapFile,
    PinRecord,
    PrecisionChoice,
    TrainingRecord,
)
from ropewalk.contracts.verdict import Verdict
from ropewalk.corpus.store import DATA_MANIFEST
from ropewalk.engine.source import weights_digest
from ropewalk.evaluate.gates import judge
from ropewalk.evaluate.merging import merge
from ropewalk.release.assembly import assemble
from ropewalk.release.bundle import MANIFEST, POSITION
from ropewalk.release.lifecycle import register
from ropewalk.release.sealing import Adaptation, Evidence, seal
from ropewalk.report.card import model_card
from ropewalk.workflow.folder import JOB, MODEL
from ropewalk.workflow.tracking import claim_release
from ropewalk.workflow.work.context import (
    ANSWERS,
    BASELINE,
    EVALUATION,
    PIN,
    PRECISION,
    REGIME,
    SEARCH,
    SERVING,
    SUITES,
    TRAINING,
    VERDICT,
    Context,
)

_CURVE_POINTS = 500


def perform(context: Context) -> None:
    spec = context.job.spec
    if isinstance(spec, GateSpec):
        _gate(context, spec)
    else:
        {"assemble": _assemble, "seal": _seal, "register": _register}[spec.kind](context)


def _gate(context: Context, spec: GateSpec) -> None:
    outs = {role: context.upstream(role).out for role in context.job.upstream}

    def merged(name: str, **more: Any) -> Evaluation:
        answers = [
            Answers.read(out / ANSWERS) for role, out in outs.items() if role.startswith(f"tasks-{name}-")
        ]
        suites = SuiteScores.read(outs[f"suites-{name}"] / SUITES) if f"suites-{name}" in outs else None
        return merge(Evaluation.read(outs[f"evaluate-{name}"] / EVALUATION), answers, suites=suites, **more)

    baseline = merged("base")
    evaluation = merged(
        "candidate", serving=Serving.read(outs["serving"] / SERVING), attachments=spec.attachments
    )
    baseline.write(context.stage.out / BASELINE)
    evaluation.write(context.stage.out / EVALUATION)
    judge(baseline, evaluation, Position.read(outs["model"] / POSITION), spec.gates).write(
        context.stage.out / VERDICT
    )


def _assemble(context: Context) -> None:
    weights = weights_digest(context.weights)
    regimes = []
    for stage in (context.upstream(role) for role in context.job.upstream if role.startswith("regime-")):
        found = FoundRegime.read(stage.out / REGIME)
        # A rung's map was searched on the base, and then trained under.
        is_rung = Job.read(stage.path / JOB).parameters.get("role") == "rung"
        if not is_rung and found.weights_digest != weights:
            raise Refusal(f"The map of {stage.name} was found for other weights. Run again.")
        regimes.append(Regime(limit=found.limit, map=found.map, dynamic_factor=found.dynamic_factor))
    assemble(context.weights, context.base, regimes, context.precision, context.stage.out)


def _seal(context: Context) -> None:
    jobs = [Job.read(context.upstream(name).path / JOB) for name in context.job.upstream]
    evidence = Evidence(
        settings=Settings(stages={job.name: job.spec for job in (*jobs, context.job)}),
        data=DataManifest.read(context.upstream("corpus").out / DATA_MANIFEST),
        adaptations=list(_adaptations(context, jobs)),
        baseline=Evaluation.read(context.upstream("gate").out / BASELINE),
        evaluation=Evaluation.read(context.upstream("gate").out / EVALUATION),
        curves=_curves(context, jobs),
        verdict=Verdict.read(context.upstream("gate").out / VERDICT),
        suite_version=VERSIONS["evaluate"],
    )
    model = context.upstream("assemble").out
    seal(model, context.base, evidence, context.architecture.sliding_window, model_card, context.stage.out)


def _curves(context: Context, jobs: list[Job]) -> Curves:
    stages: dict[str, dict[str, Any]] = {}
    for job in (job for job in jobs if job.spec.kind in ("search", "finetune")):
        points: dict[str, dict[int, float]] = {}
        for event in context.upstream(job.name).events().read():  # a step that was run twice counts once
            for name, value in event.metrics.items():
                points.setdefault(name, {})[event.step] = value
        stages[job.name] = {
            name: sorted(row.items())[:: -(-len(row) // _CURVE_POINTS)] for name, row in points.items()
        }
    return Curves(stages=stages)


def _adaptations(context: Context, jobs: list[Job]) -> Iterator[Adaptation]:
    """Searches and rungs, in the order of the recipe."""

    def place(job: Job) -> tuple[int, int, bool]:
        values = job.parameters
        role = ["rung", "target", "recovery"].index(values.get("role", "rung"))
        return role, values.get("length") or values["rung.length"], job.spec.kind == "finetune"

    if "precision" in context.job.upstream:
        choice = PrecisionChoice.read(context.upstream("precision").out / PRECISION)
        yield Adaptation(
            "precision", choice, Manifest.read(context.base / MANIFEST).checkpoint.weights_sha256
        )
    for job in sorted((job for job in jobs if job.spec.kind in ("search", "finetune", "pin")), key=place):
        stage = context.upstream(job.name)
        if job.spec.kind == "pin":
            pinned = PinRecord.read(stage.out / PIN)
            yield Adaptation(job.name, pinned, pinned.weights_digest)
        elif job.spec.kind == "search":
            weights = FoundRegime.read(stage.out / REGIME).weights_digest
            yield Adaptation(job.name, MapFile.read(stage.out / SEARCH), weights)
        else:
            yield Adaptation(
                job.name, TrainingRecord.read(stage.out / TRAINING), weights_digest(stage.out / MODEL)
            )


def _register(context: Context) -> None:
    project, sealed = context.stage.project, context.upstream("seal").out
    claim_release(project, context.job.key, file_digest(sealed / MANIFEST))
    register(project, [[context.base], [context.upstream("model").out, sealed]])
