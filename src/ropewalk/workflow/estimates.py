"""What each stage will need, from the recipe and the base's config."""

from dataclasses import dataclass
from pathlib import Path

from ropewalk.contracts.jobs import (
    EvaluateSpec,
    FinetuneSpec,
    Job,
    Pipeline,
    SearchSpec,
    ServingSpec,
    SuitesSpec,
    TasksSpec,
)
from ropewalk.contracts.position import Architecture
from ropewalk.contracts.settings import Evolved, FastSearch, Precision
from ropewalk.engine.cost import (
    Footprint,
    Memory,
    Work,
    cache_bytes,
    item_work,
    parameters,
    scoring_work,
    shared_pass_tokens,
    training_work,
)
from ropewalk.workflow.hardware import GIB, Hardware

_START_SECONDS = 3
_DISK_RATE, _TOKENISING_RATE = 3e8, 2e6
"""Bytes a second."""
_CHECK_PASSES = 7
"""About what a fast search's comparison with the formulas costs."""
_SERVING_PASSES = 20
COMPARED_LENGTH, COMPARED_SEQUENCES = 2048, 4
"""The most that the choice of precision scores."""


@dataclass(frozen=True)
class Estimate:
    device_bytes: int
    """The peak on each GPU."""
    host_bytes: int
    """The peak on each node."""
    kv_bytes: int
    """The cache that serving one request of the stage's length would need."""
    disk_bytes: int
    checkpoint_bytes: int
    """The part of that which is free again when the stage ends."""
    seconds: float
    unsaved_seconds: float
    """The longest piece of work that cannot be resumed."""


def devices_for(job: Job) -> int:
    """How many devices a stage runs a model on."""
    match job.spec:
        case FinetuneSpec() | EvaluateSpec() | TasksSpec() | SearchSpec(search=FastSearch() | Evolved()):
            return job.local.resources.devices
    return int(job.spec.kind in ("precision", "serving", "suites"))


def nodes_for(job: Job) -> int:
    return job.local.resources.nodes if devices_for(job) > 1 else 1


def estimate(job: Job, pipeline: Pipeline, hardware: Hardware) -> Estimate:
    assert pipeline.architecture
    model, resources, devices = pipeline.architecture, job.local.resources, devices_for(job)
    precision: Precision = "float32" if job.spec.kind == "precision" else pipeline.precision
    footprint = Footprint(model, precision, bool(hardware.gpu_bytes))
    length, work = _work(job, model)
    disk = _disk(job, model)
    seconds = hardware.seconds(work, precision, max(devices, 1))
    memory = footprint.scoring(length) if devices else Memory(0, GIB)
    host = memory.host * max(devices // nodes_for(job), 1)
    match job.spec:
        case FinetuneSpec(train=train):
            group = resources.group_size(train.batch_size, model.heads)
            memory = footprint.training(length, train, devices, group, resources.offload, resources.per_node)
            host, groups = memory.host, devices // group
            seconds *= -(-train.batch_size // groups) * groups / train.batch_size  # idle groups wait
        case TasksSpec():
            memory = footprint.scoring(shared_pass_tokens(length))
            host = memory.host * devices // nodes_for(job)
        case ServingSpec() | SuitesSpec():
            host = (memory := footprint.serving(length)).host
        case SearchSpec(search=FastSearch(minutes=float() as minutes)):
            check = hardware.seconds(
                scoring_work(model, length, length).times(_CHECK_PASSES), precision, devices
            )
            seconds = min(seconds, 60 * minutes + check)
    unsaved = hardware.seconds(scoring_work(model, length, length), precision, 1)
    match job.spec:
        case FinetuneSpec(rung=rung):
            unsaved = seconds / rung.steps
        case SearchSpec(search=FastSearch() | Evolved() as search):
            unsaved *= search.documents
        case ServingSpec():
            unsaved = seconds
    freed = disk - 4 * parameters(model) if job.spec.kind == "finetune" else 0
    seconds += _START_SECONDS + disk / (_TOKENISING_RATE if job.spec.kind == "corpus" else _DISK_RATE)
    return Estimate(
        int(memory.device), int(host), cache_bytes(model, length, precision), disk, freed, seconds, unsaved
    )


def _work(job: Job, model: Architecture) -> tuple[int, Work]:
    """The longest sequence, and the arithmetic of the whole stage."""
    window = model.geometry.window
    match job.spec:
        case SearchSpec(search=FastSearch() | Evolved() as search, length=length):
            passes = search.budget + _CHECK_PASSES if isinstance(search, FastSearch) else search.evaluations
            return length, scoring_work(model, length, length).times(passes * search.documents)
        case FinetuneSpec(rung=rung, train=train):
            length, short = rung.trained_length, train.short_sequence_length(window, rung)
            sample = Work.total(
                training_work(model, length).times(1 - train.short_share),
                training_work(model, short).times(train.short_share * (length // short)),
            )
            return length, sample.times(rung.steps * train.batch_size)
        case EvaluateSpec(lengths=lengths, evaluation=settings):
            whole = scoring_work(model, lengths[-1], lengths[-1])
            windows = scoring_work(model, window, window // 2).times(2 * lengths[-1] / window)
            return lengths[-1], Work.total(
                whole, whole.times(0.2) if "model" in job.upstream else windows
            ).times(settings.documents)
        case TasksSpec(length=length, passkeys=passkeys, items=items, documents=documents):
            trunks = scoring_work(model, length, 0).times(min(documents, passkeys + items))
            return length, Work.total(item_work(model, length).times(passkeys + items), trunks)
        case ServingSpec(lengths=lengths):
            return lengths[-1], scoring_work(model, lengths[-1], 0).times(_SERVING_PASSES)
        case SuitesSpec(lengths=lengths):  # how much work they are is known only to the harness
            return lengths[-1], Work()
    if job.spec.kind == "precision":
        length = min(window, COMPARED_LENGTH)
        return length, scoring_work(model, length, length).times(2 * COMPARED_SEQUENCES)
    return 0, Work()


def _disk(job: Job, model: Architecture) -> int:
    """A base is taken to be stored in 16 bits. Rungs store 32."""
    count = parameters(model)
    if isinstance(job.spec, FinetuneSpec):  # a checkpoint stays until the next one is whole
        checkpoint = 12 * parameters(model, job.spec.train)
        return max(4 * count, checkpoint) + checkpoint
    if job.spec.kind in ("corpus", "pin"):
        return sum(Path(path).stat().st_size for path in job.local.files if Path(path).exists())
    return {"base": 2, "assemble": 4, "register": 12}.get(job.spec.kind, 0) * count
