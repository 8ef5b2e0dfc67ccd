"""What was measured of a model."""

from typing import Annotated

from pydantic import Field

from ropewalk.contracts.criteria import Distractor
from ropewalk.contracts.digests import Digest
from ropewalk.contracts.document import Document, Strict
from ropewalk.contracts.results import Backend, Measured, perplexity_of
from ropewalk.contracts.settings import Split


class Answer(Strict):
    """One item, and how a model did on it."""

    document: Digest
    """Its source group."""
    task: str = "passkey"
    distractor: Distractor = "none"
    depth: float
    distance: int
    """Tokens from the start of the earliest evidence to the answer."""
    tokens: int | None = None
    """Its real length, with the chat template and the answer."""
    evidence: tuple[tuple[int, int], ...] = ()
    correct: bool
    loss: Measured
    control: bool | None = None
    """Whether the model also gave the answer with the evidence removed."""


class TextScore(Strict):
    document: Digest
    """Its source group."""
    loss: Measured
    tokens: int


class Cell(Strict):
    """The measurements at one length."""

    length: int
    loss: Measured
    """The mean over `tokens` predicted tokens."""
    tokens: int
    texts: tuple[TextScore, ...] = ()
    passkeys: tuple[Answer, ...] = ()
    surface: tuple[Answer, ...] = ()
    """The other tasks, the user's own among them."""

    @property
    def perplexity(self) -> float:
        return perplexity_of(self.loss)

    @property
    def answers(self) -> tuple[Answer, ...]:
        return self.passkeys + self.surface

    @property
    def found(self) -> str:
        return f"{sum(item.correct for item in self.passkeys)}/{len(self.passkeys)}"


class Answers(Document):
    """One model's answers at one length."""

    model_digest: Digest
    items_digest: Digest
    length: int
    passkeys: tuple[Answer, ...]
    surface: tuple[Answer, ...]
    alone: dict[int, tuple[Answer, ...]]
    """By regime limit: the passkeys under that regime's map."""


class Agreement(Strict):
    """How far two ways to compute the same thing are apart."""

    name: str
    length: int
    divergence: Measured


class Runtime(Strict):
    length: int
    first_token_seconds: float
    prefill_rate: float
    token_seconds: float
    peak_gib: float
    """On the GPU, or of the whole process on a CPU."""
    kv_gib: float


class Serving(Document):
    """The model as `ropewalk.load` serves it."""

    model_digest: Digest
    device: str
    agreements: tuple[Agreement, ...]
    profile: tuple[Runtime, ...]


class SuiteScore(Strict):
    value: Measured
    higher_is_better: bool = True
    documents: tuple[float, ...] = ()
    """Each document's figure, where the value is their mean."""


class SuiteScores(Document):
    model_digest: Digest
    harness: str
    scores: dict[str, SuiteScore]


class Attachment(Document):
    """Results that another harness measured on an export."""

    suite: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    model_digest: Digest
    """From the export's ropewalk-export.json."""
    metrics: dict[str, float]
    note: str = ""


class Evaluation(Document):
    model_digest: Digest
    split: Split
    items_digest: Digest
    """Of every token that was shown. Two evaluations compare only if theirs are equal."""
    backend: Backend
    routed: tuple[Cell, ...]
    """Each length under the regime that serves it."""
    alone: dict[int, tuple[Cell, ...]]
    """By regime limit: that regime's map at every length up to the limit."""
    by_position: dict[int, Measured] = {}  # noqa: RUF012
    """The loss in each band of the longest texts, by where the band ends."""
    other: tuple[TextScore, ...] = ()
    """On the corpus from outside the training domain."""
    yarn: tuple[Cell, ...] = ()
    """The base alone has these: its weights under YaRN's map for the target."""
    yarn_by_position: dict[int, Measured] = {}  # noqa: RUF012
    leaked: dict[str, float] = {}  # noqa: RUF012
    """The base alone has this: by document, the share of its measured text that training or a search could
    see."""
    serving: Serving | None = None
    suites: SuiteScores | None = None
    attachments: tuple[Attachment, ...] = ()


class Curves(Document):
    """By stage and metric: values by step, thinned."""

    stages: dict[str, dict[str, tuple[tuple[int, Measured], ...]]]


class OwnQuestion(Strict):
    group: Digest
    tokens: tuple[int, ...]
    answer: int
    """How many of the last tokens are the answer."""
    evidence: tuple[tuple[int, int], ...]
    control: tuple[int, ...] | None


class Workload(Document):
    """The user's own questions and other corpus, as tokens."""

    questions: tuple[OwnQuestion, ...]
    other: dict[Digest, tuple[int, ...]]
