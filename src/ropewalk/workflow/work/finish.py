"""The stages that turn results into a registered release."""

from collections.abc import Iterator

from ropewalk.contracts.digests import file_digest
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.jobs import VERSIONS, GateSpec, Job, Settings
from ropewalk.contracts.manifest import Manifest
from ropewalk.contracts.position import Position, Regime
from ropewalk.contracts.results import (
    DataManifest,
    Evaluation,
    FoundRegime,
    MapFile,
    PinRecord,
    PrecisionChoice,
    TrainingRecord,
    Verdict,
)
from ropewalk.corpus.store import DATA_MANIFEST
from ropewalk.engine.source import weights_digest
from ropewalk.evaluate.gates import judge
from ropewalk.release.assembly import assemble
from ropewalk.release.bundle import MANIFEST, POSITION
from ropewalk.release.lifecycle import register
from ropewalk.release.sealing import Adaptation, Evidence, seal
from ropewalk.workflow.folder import JOB, MODEL
from ropewalk.workflow.tracking import claim_release
from ropewalk.workflow.work.context import (
    EVALUATION,
    PIN,
    PRECISION,
    REGIME,
    SEARCH,
    TRAINING,
    VERDICT,
    Context,
)


def perform(context: Context) -> None:
    spec = context.job.spec
    if isinstance(spec, GateSpec):
        baseline, evaluation = (_evaluation(context, role) for role in ("baseline", "evaluation"))
        position = Position.read(context.upstream("model").out / POSITION)
        judge(baseline, evaluation, position, spec.gates).write(context.stage.out / VERDICT)
    else:
        {"assemble": _assemble, "seal": _seal, "register": _register}[spec.kind](context)


def _evaluation(context: Context, role: str) -> Evaluation:
    return Evaluation.read(context.upstream(role).out / EVALUATION)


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
        settings=Settings(stages={job.name: job.spec for job in jobs}),
        data=DataManifest.read(context.upstream("corpus").out / DATA_MANIFEST),
        adaptations=list(_adaptations(context, jobs)),
        baseline=_evaluation(context, "evaluate-base"),
        evaluation=_evaluation(context, "evaluate-candidate"),
        verdict=Verdict.read(context.upstream("gate").out / VERDICT),
        suite_version=VERSIONS["evaluate"],
    )
    model = context.upstream("assemble").out
    seal(model, context.base, evidence, context.architecture.sliding_window, context.stage.out)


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
