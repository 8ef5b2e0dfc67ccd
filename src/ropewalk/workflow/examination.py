"""From a recipe's `evaluation` and `gates` to the stages that measure and judge a candidate."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from ropewalk.contracts.criteria import DEPTHS, OWN, SURFACE, TASKS, Gates, Measuring
from ropewalk.contracts.digests import DigestCache
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import Attachment
from ropewalk.contracts.jobs import (
    EvaluateSpec,
    GateSpec,
    Job,
    Local,
    ServingSpec,
    SuitesSpec,
    TasksSpec,
    TextSettings,
    WorkloadSpec,
)
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.position import Architecture
from ropewalk.contracts.recipe import Recipe
from ropewalk.engine.cost import item_work, parameters
from ropewalk.workflow.hardware import reference_seconds
from ropewalk.workflow.inputs import identify_file, identify_files, identify_task

Add = Callable[..., Job]
_SERVING_LENGTH = 32 * 1024
_LARGE_MODEL, _LONG_TARGET = 5e8, 64 * 1024
"""Past either, the reference hardware is a GPU."""


def add_workload(add: Add, recipe: Recipe, base: Job, digest: DigestCache) -> dict[str, Job]:
    settings = recipe.evaluation
    if not settings.questions and not settings.other_corpus:
        return {}
    own = identify_file(settings.questions, "evaluation.questions", digest) if settings.questions else None
    other = identify_files(settings.other_corpus, digest) if settings.other_corpus else None
    spec = WorkloadSpec(
        questions=own and own.content,
        other=other and other.content,
        field=recipe.corpus.field,
        chat=settings.chat,
        longest=recipe.target,
    )
    files = (own.files if own else {}) | (other.files if other else {})
    local = Local(files=files, questions=settings.questions, other=list(other.files) if other else [])
    return {"workload": add("workload", spec, {"base": base}, local)}


def add_examination(
    add: Add,
    recipe: Recipe,
    model: Architecture,
    lengths: Sequence[int],
    data: dict[str, Job],
    candidate: Job,
    digest: DigestCache,
) -> None:
    settings, seed = recipe.evaluation, recipe.seed
    serving = min(settings.serving_length or _SERVING_LENGTH, recipe.target)
    served = [*(length for length in lengths if length < serving), serving]
    _require_measurable(recipe.gates, settings, lengths, served)
    on_gpu = parameters(model) > _LARGE_MODEL or recipe.target > _LONG_TARGET

    files = {each.task: identify_task(each.task, digest) for each in settings.suites if each.is_file}
    suites = [
        each.model_copy(update={"task": files[each.task].content}) if each.is_file else each
        for each in settings.suites
    ]
    plain = {role: job for role, job in data.items() if role != "workload"}
    results: dict[str, Job] = {}
    for name, subject in (("base", {}), ("candidate", {"model": candidate})):
        text = EvaluateSpec(
            lengths=lengths,
            evaluation=TextSettings(split=settings.split, documents=settings.documents),
            seed=seed,
        )
        jobs = [add(f"evaluate-{name}", text, (data if settings.other_corpus else plain) | subject)]
        for above, length in zip([0, *lengths], lengths, strict=False):
            fit = int(60 * settings.minutes / reference_seconds(item_work(model, length), on_gpu))
            fewest = len(TASKS) * (len(DEPTHS) if length <= model.geometry.window else 1)  # for an interval
            spec = TasksSpec(
                length=length,
                above=above if settings.questions else 0,
                split=settings.split,
                documents=settings.documents,
                passkeys=settings.target_passkeys if length == recipe.target else settings.passkeys,
                items=min(max(fit - fit % len(TASKS), fewest), SURFACE) if settings.minutes else 0,
                chat=settings.chat,
                seed=seed,
            )
            jobs.append(
                add(
                    f"tasks-{name}-{format_length(length)}",
                    spec,
                    (data if settings.questions else plain) | subject,
                )
            )
        if suites:
            taken = [length for length in served if subject or length <= model.geometry.window]
            local = Local(tasks={found.content: path for path, found in files.items()})
            jobs.append(
                add(
                    f"suites-{name}",
                    SuitesSpec(
                        suites=suites,
                        harness=f"lm-evaluation-harness {version('lm_eval')}",
                        lengths=taken,
                        seed=seed,
                    ),
                    plain | subject,
                    local,
                )
            )
        results |= {job.name: job for job in jobs}
    results["serving"] = add("serving", ServingSpec(lengths=served, seed=seed), plain | {"model": candidate})
    attachments = [Attachment.read(Path(path)) for path in settings.attachments]
    add("gate", GateSpec(gates=recipe.gates, attachments=attachments), {"model": candidate} | results)


def _require_measurable(
    gates: Gates, settings: Measuring, lengths: Sequence[int], served: Sequence[int]
) -> None:
    def listed(values: Sequence[int]) -> str:
        return ", ".join(map(format_length, values))

    if served[-1] < 64:
        raise Refusal("evaluation.serving_length must be at least 64.")
    for length in gates.runtime.keys() - set(served):
        raise Refusal(
            f"gates.runtime has a limit at {format_length(length)}, which is not measured. "
            f"The profile covers "
            f"{listed(served)}: the evaluated lengths up to evaluation.serving_length."
        )
    tasks = [*(TASKS if settings.minutes else ["passkey"]), *([OWN] if settings.questions else [])]
    if (
        gates.suite_regression is not None
        or any(name.startswith("lm-eval/") for name in gates.scores | gates.weights)
    ) and not settings.suites:
        raise Refusal("A gate names lm-evaluation-harness, and evaluation.suites is empty.")
    if settings.suites and not find_spec("lm_eval"):
        raise Refusal(
            'evaluation.suites needs lm-evaluation-harness. In the checkout: pip install ".[suites]"'
        )
    # A name with a slash may be an attachment's, which can come later.
    named = [name for name in (*gates.scores, *gates.weights) if "/" not in name]
    for name in (*named, *gates.effective_length):
        task, at, label = name.partition("@")
        if task not in tasks or (
            at and (name in gates.effective_length or label not in map(format_length, lengths))
        ):
            raise Refusal(
                f"A gate names '{name}', which this recipe does not measure. "
                f"Its tasks are {', '.join(tasks)}, and its lengths {listed(lengths)}."
            )
    if max(gates.effective_length.values(), default=0) > lengths[-1]:
        raise Refusal("gates.effective_length asks for more than the target.")
