"""From a recipe to its stages."""

from ropewalk.contracts.digests import DigestCache
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.jobs import (
    VERSIONS,
    BaseSpec,
    CheckSpec,
    CorpusSpec,
    EvaluateSpec,
    FinetuneSpec,
    Job,
    Local,
    Need,
    Pipeline,
    PlainSpec,
    SearchSpec,
    ServingSpec,
    Spec,
    TasksSpec,
)
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.project import Project
from ropewalk.contracts.recipe import Recipe
from ropewalk.contracts.results import PrecisionChoice
from ropewalk.contracts.settings import FastSearch, Scored, Split
from ropewalk.workflow.estimates import COMPARED_LENGTH
from ropewalk.workflow.examination import add_examination, add_workload
from ropewalk.workflow.folder import JOB, StageFolder, stage_folders
from ropewalk.workflow.hardware import Hardware
from ropewalk.workflow.inputs import identify_base, identify_corpus, identify_pin
from ropewalk.workflow.work.context import PRECISION


def build_pipeline(recipe: Recipe, name: str, project: Project, until: str | None = None) -> Pipeline:
    with DigestCache(project.digest_cache) as digest:
        return _build(recipe, name, project, until, digest)


def _build(recipe: Recipe, name: str, project: Project, until: str | None, digest: DigestCache) -> Pipeline:
    model, architecture = identify_base(recipe.base, project, digest)
    text, sources = identify_corpus(recipe.corpus, project, digest)
    pins = {
        place: identify_pin(rung.pin, rung.length, project, digest)
        for place, rung in enumerate(recipe.ladder)
        if rung.pin
    }
    window = recipe.base.window or architecture.geometry.window
    architecture = architecture.model_copy(
        update={"geometry": architecture.geometry.model_copy(update={"window": window})}
    )
    for length in (recipe.target, *(rung.length for rung in recipe.ladder)):
        require_longer(length, window)
    jobs: list[Job] = []
    seed = recipe.seed

    def add(name: str, spec: Spec, upstream: dict[str, Job], local: Local | None = None) -> Job:
        local = (local or Local()).model_copy(update={"resources": recipe.resources})
        folders = {role: job.folder for role, job in upstream.items()}
        jobs.append(Job(name=name, version=VERSIONS[spec.kind], spec=spec, upstream=folders, local=local))
        return jobs[-1]

    precision = "float32" if recipe.precision == "auto" else recipe.precision
    base_spec = BaseSpec(content=model.content, window=window, precision=precision)
    base = add("base", base_spec, {}, Local(model=recipe.base.model, files=model.files))
    corpus_spec = CorpusSpec(
        content=text.content,
        field=recipe.corpus.field,
        splits=recipe.corpus.splits,
        seed=seed,
        join=recipe.corpus.join,
    )
    data = {
        "base": base,
        "corpus": add("corpus", corpus_spec, {"base": base}, Local(files=text.files, sources=sources)),
    }
    workload = add_workload(add, recipe, base, digest)
    chosen_by: dict[str, Job] = {}
    if recipe.precision == "auto" and _chooses_precision(project, base, recipe):
        chosen_by = {"precision": add("precision", PlainSpec(kind="precision"), data)}
        data |= chosen_by
        choice = StageFolder.of(project, chosen_by["precision"]).out / PRECISION
        precision = PrecisionChoice.read(choice).precision if choice.exists() else "bfloat16"

    anchor: dict[str, Job] = {}
    weights: dict[str, Job] = {}
    regimes: dict[int, Job] = {}
    for place, rung in list(enumerate(recipe.ladder))[max(pins, default=0) :]:
        label = format_length(rung.length)
        if place in pins:
            pinned = add(f"pinned-{label}", pins[place][0], data, pins[place][1])
            anchor, weights = {"anchor": pinned}, {"weights": pinned}
            continue
        spec = SearchSpec(role="rung", length=rung.length, search=recipe.search.rungs, seed=seed)
        anchor = {"anchor": add(f"search-{label}", spec, data | anchor)}
        training = FinetuneSpec(rung=rung, train=recipe.train, seed=seed, weights=recipe.corpus.weights)
        inputs, local = data | weights | {"map": anchor["anchor"]}, Local(rung=place)
        weights = {"weights": add(f"finetune-{label}", training, inputs, local)}
    if recipe.ladder and max(recipe.recovery, default=0) < recipe.ladder[-1].length < recipe.target:
        regimes[recipe.ladder[-1].length] = anchor["anchor"]
    spec = SearchSpec(role="target", length=recipe.target, search=recipe.search.target, seed=seed)
    regimes[recipe.target] = add("search-target", spec, data | anchor | weights)
    for length in recipe.recovery:
        spec = SearchSpec(role="recovery", length=length, search=recipe.search.recovery, seed=seed)
        regimes[length] = add(f"recovery-{format_length(length)}", spec, data | anchor | weights)

    table = {f"regime-{limit}": job for limit, job in regimes.items()}
    assembled = add("assemble", PlainSpec(kind="assemble"), {"base": base} | chosen_by | weights | table)
    doublings = (window << step for step in range((recipe.target // window).bit_length()))
    add_examination(
        add, recipe, architecture, sorted({*doublings, *regimes}), data | workload, assembled, digest
    )
    sealed = add("seal", PlainSpec(kind="seal", rollout=recipe.rollout), {job.name: job for job in jobs})
    last = add("register", PlainSpec(kind="register"), {"base": base, "model": assembled, "seal": sealed})

    # Nothing reads the check, so that the target enters no other stage's key. It only runs first.
    chosen = list(jobs) if until in (None, "check") else _ancestry(jobs, until)
    if needs := tuple(need for job in chosen for need in _needs(job, window)):
        first = {job.name: job for job in chosen if job.spec.kind in ("base", "corpus", "workload")}
        rest = [] if until == "check" else [job for job in chosen if job.name not in first]
        chosen = [*first.values(), add("check", CheckSpec(needs=needs, sources=len(sources)), first), *rest]
    return Pipeline(recipe=name, key=last.key, jobs=chosen, architecture=architecture, precision=precision)


def require_longer(length: int, window: int) -> None:
    if length <= window:
        raise Refusal(
            f"The target and every rung must exceed the base's {window:,} tokens; {length:,} does not. "
            "If the base handles less than its config says, state its window."
        )


def _chooses_precision(project: Project, base: Job, recipe: Recipe) -> bool:
    """A project keeps the way that it began with, so that moving it to or from a GPU redoes no training."""

    def begun(name: str) -> bool:
        paths = (
            stage.path / JOB for stage in stage_folders(project, name) if stage.attempt() or stage.record()
        )
        return any(Job.read(path).upstream["base"] == base.folder for path in paths)

    return begun("precision") or bool(
        Hardware.planned(recipe.resources).gpu_bytes and not begun("finetune-*")
    )


def _ancestry(jobs: list[Job], name: str | None) -> list[Job]:
    wanted = {job.folder for job in jobs if job.name == name}
    if not wanted:
        raise Refusal(f"--until takes one of: {', '.join(job.name for job in jobs)}.")
    for job in reversed(jobs):
        if job.folder in wanted:
            wanted.update(job.upstream.values())
    return [job for job in jobs if job.folder in wanted]


def _needs(job: Job, window: int) -> list[Need]:
    """The sequences that a stage will ask the corpus for."""
    wanted: list[tuple[Split, int, int]] = []
    match job.spec:
        case SearchSpec(search=Scored() as settings, length=length):
            needles = 0 if settings.objective == "perplexity" else settings.needles
            wanted = [("search", length, needles)]
            if isinstance(settings, FastSearch):
                wanted.append(("dev", length, needles))
        case FinetuneSpec(rung=rung, train=train):
            needles = train.needles if train.needle_share else 0
            wanted = [("train", 2, 0) if train.packing else ("train", rung.trained_length, needles)]
            wanted.append(("dev", rung.watched_length(window), 0))
            if train.short_share:
                wanted.append(("train", train.short_sequence_length(window, rung), needles))
        case EvaluateSpec(lengths=lengths, evaluation=measuring):
            wanted = [(measuring.split, lengths[-1], 0)]
        case TasksSpec(length=length, split=split):
            wanted = [(split, length, 1)]
        case ServingSpec():
            wanted = [("dev", 2, 0)]
        case PlainSpec(kind="precision"):
            wanted = [("dev", min(window, COMPARED_LENGTH), 0)]
    return [
        Need(stage=job.name, split=split, length=length, needles=needles) for split, length, needles in wanted
    ]
