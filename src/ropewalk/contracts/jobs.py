"""A stage as planned and as finished.

A stage sees only its job. The job's `spec` and upstream keys make its key, so nothing can change a
result without changing the key. `local` holds what must never enter a key.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ropewalk.contracts.criteria import Gates, MeasuredSplit, Suite
from ropewalk.contracts.digests import Digest, digest_of
from ropewalk.contracts.document import Document, Strict, optional
from ropewalk.contracts.evidence import Attachment
from ropewalk.contracts.position import Architecture
from ropewalk.contracts.project import STAGES
from ropewalk.contracts.resources import Resources
from ropewalk.contracts.rollout import Rollout
from ropewalk.contracts.settings import Method, Origin, Precision, Rung, Split, Splits, Strategy, Training
from ropewalk.contracts.sources import Source

VERSIONS = {
    "base": 1,
    "corpus": 1,
    "check": 1,
    "precision": 1,
    "pin": 1,
    "search": 1,
    "finetune": 1,
    "assemble": 1,
    "workload": 1,
    "evaluate": 2,
    "tasks": 1,
    "serving": 1,
    "suites": 1,
    "gate": 2,
    "seal": 2,
    "register": 1,
}
"""Raise a kind's version when the same inputs would give another result. Its stages then rerun."""


class BaseSpec(Strict):
    kind: Literal["base"] = "base"
    content: str
    """A hub commit, or the digest of a folder's files."""
    window: int
    precision: Precision


class CorpusSpec(Strict):
    kind: Literal["corpus"] = "corpus"
    content: Digest
    field: str
    splits: Splits
    seed: int
    join: int | None = optional(None)


class Need(Strict):
    stage: str
    split: Split
    length: int
    needles: int


class CheckSpec(Strict):
    kind: Literal["check"] = "check"
    needs: tuple[Need, ...]
    sources: int = optional(1)


class SearchSpec(Strict):
    kind: Literal["search"] = "search"
    role: Literal["rung", "target", "recovery"]
    length: int
    search: Strategy
    seed: int


class FinetuneSpec(Strict):
    kind: Literal["finetune"] = "finetune"
    rung: Rung
    train: Training
    seed: int
    weights: tuple[float, ...] = optional(())
    """Of a mixture's sources."""


class PinSpec(Strict):
    kind: Literal["pin"] = "pin"
    length: int
    origin: Origin
    content: Digest
    """Of the weights, and of the map's file."""
    formula: Method | None


class WorkloadSpec(Strict):
    kind: Literal["workload"] = "workload"
    questions: Digest | None
    other: Digest | None
    field: str
    chat: bool
    longest: int


class TextSettings(Strict):
    split: MeasuredSplit
    documents: int
    passkeys: int | None = optional(None)
    target_passkeys: int | None = optional(None)
    """These two are in the stored records of version 1, which also asked the passkeys."""


class EvaluateSpec(Strict):
    kind: Literal["evaluate"] = "evaluate"
    lengths: tuple[int, ...]
    evaluation: TextSettings
    seed: int


class TasksSpec(Strict):
    kind: Literal["tasks"] = "tasks"
    length: int
    above: int
    """The user's own questions are asked here if they are longer than this, and fit the length."""
    split: MeasuredSplit
    documents: int
    passkeys: int
    items: int
    """How many cells of the surface."""
    chat: bool
    seed: int


class ServingSpec(Strict):
    kind: Literal["serving"] = "serving"
    lengths: tuple[int, ...]
    seed: int


class SuitesSpec(Strict):
    kind: Literal["suites"] = "suites"
    suites: tuple[Suite, ...]
    """A task's file stands here as the digest of it and of the files that it names."""
    harness: str
    lengths: tuple[int, ...]
    seed: int


class GateSpec(Strict):
    kind: Literal["gate"] = "gate"
    gates: Gates
    attachments: tuple[Attachment, ...] = ()


class PlainSpec(Strict):
    kind: Literal["precision", "assemble", "seal", "register"]
    rollout: Rollout | None = optional(None)
    """Sealed into the release, so that it travels with it."""


Spec = (
    BaseSpec
    | CorpusSpec
    | CheckSpec
    | SearchSpec
    | FinetuneSpec
    | PinSpec
    | WorkloadSpec
    | EvaluateSpec
    | TasksSpec
    | ServingSpec
    | SuitesSpec
    | GateSpec
    | PlainSpec
)


class Local(Strict):
    model: str | None = None
    map: str | None = None
    sources: tuple[Source, ...] = optional(())
    """With each file named, in the order of their content, and each dataset's commit."""
    questions: str | None = None
    other: tuple[str, ...] = ()
    tasks: dict[Digest, str] = {}  # noqa: RUF012
    rung: int | None = None
    """Its place in the recipe's ladder."""
    files: dict[str, Digest] = {}  # noqa: RUF012
    """The user's files that the stage reads, as they were when it was planned."""
    resources: Resources = Resources()


class Job(Document):
    name: str
    version: int
    spec: Annotated[Spec, Field(discriminator="kind")]
    upstream: dict[str, Path]
    """The folder of each stage that this one reads, by role, relative to the project."""
    local: Local = Local()

    @property
    def key(self) -> str:
        keys = {role: folder.name for role, folder in self.upstream.items()}
        return digest_of([self.version, self.spec, keys])[:16]

    @property
    def folder(self) -> Path:
        return STAGES / self.name / self.key

    @property
    def parameters(self) -> dict[str, Any]:
        """The spec's values, under dotted keys."""
        return flatten(self.spec.model_dump(mode="json"))


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


class StageRecord(Document):
    """A stage's declared output, written last."""

    job: Job
    consumed: dict[str, Digest]
    """By role: the digest of that upstream stage's products, as they were read."""
    products: dict[str, Digest]
    started: float
    finished: float


class Attempt(Document):
    """Marks a stage that has begun. What it saved is resumed only from the same inputs."""

    consumed: dict[str, Digest]
    started: float


class Pipeline(Document):
    """The stages of one run, upstream first."""

    recipe: str
    key: str
    """The key of the recipe's last stage, whether or not this run goes that far."""
    jobs: tuple[Job, ...]
    architecture: Architecture | None = None
    precision: Precision = "float32"
    """What its stages are expected to run in."""

    @property
    def resources(self) -> Resources:
        return self.jobs[-1].local.resources if self.jobs else Resources()

    def find(self, name: str) -> Job | None:
        return next((job for job in self.jobs if job.name == name), None)


class Settings(Document):
    """The recipe as a release records it: each stage's spec, with no paths."""

    stages: dict[str, Annotated[Spec, Field(discriminator="kind")]]
