"""What stages produce."""

import math
from typing import Annotated, Literal

from pydantic import AllowInfNan, NonNegativeInt

from ropewalk.contracts.digests import Digest
from ropewalk.contracts.document import Document, Strict, optional
from ropewalk.contracts.position import Regime, RopeMap
from ropewalk.contracts.settings import Origin, Positions, Precision, Split, Training, Weighting

Measured = Annotated[float, AllowInfNan()]
"""A broken model gives NaN. That is stored, and fails every gate."""


def perplexity_of(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)


class StoredText(Strict):
    name: str
    digest: Digest
    """Of its tokens."""
    offset: NonNegativeInt
    tokens: NonNegativeInt
    group: int
    """Near duplicates share a group, and so a split."""
    split: Split
    source: NonNegativeInt = optional(0)
    """Its source's place in a mixture."""
    chat: bool = optional(False)
    """A conversation. It is only trained on."""
    parts: tuple[Digest, ...] = optional(())
    """The documents that were joined to make it."""

    @property
    def originals(self) -> tuple[str, ...]:
        return self.parts or (self.digest,)


class DataManifest(Document):
    tokens_digest: Digest
    documents: tuple[StoredText, ...]
    empty: NonNegativeInt
    """Documents that were left out because they hold no text."""
    joined_to: int | None = optional(None)
    """The length to which shorter documents were joined, if any were."""


class Candidate(Strict):
    """One line of a search's trace."""

    map: RopeMap
    split: Split
    losses: tuple[Measured, ...]
    """The objective on each document. A candidate that was dropped early has only the first."""
    passes: float
    seconds: float


class Cost(Strict):
    passes: float = 0
    seconds: float = 0
    evaluations: int = 0


class MapFile(RopeMap, Document):
    """A map and how it was found. A map written by hand needs only `factors`."""

    strategy: str | None = None
    length: int | None = None
    loss: Measured | None = None
    cost: Cost = Cost()
    check: Cost = Cost()
    """The cost of the final comparison with the formulas."""
    replaced_by: str | None = None
    """The formula that won that comparison, if the search did not."""
    removed_sliding_window: int | None = None

    @property
    def map(self) -> RopeMap:
        return RopeMap(**self.model_dump(include=set(RopeMap.model_fields)))


class FoundRegime(Regime, Document):
    """A search's result as later stages see it, with no time or cost that a rerun would change."""

    weights_digest: Digest
    """The weights that the map was found for."""


class Backend(Strict):
    device: str
    attention: str
    liger: tuple[str, ...] = optional(())
    precision: Precision
    torch: str
    transformers: str


class TrainingRecord(Document):
    window: int
    map: RopeMap
    parent_weights_digest: Digest
    weights_digest: Digest
    settings: Training
    optimizer_state: Literal["reset"] = "reset"
    weighting: Weighting = "token"
    positions: Positions = optional("contiguous")
    updates: int
    tokens_per_length_bucket: dict[int, int]
    tokens_per_source: dict[int, int] = optional({})
    """In a mixture, by each source's place."""
    evidence_distances: dict[int, int]
    """How many answers had their evidence at most this many positions back, by powers of two."""
    backend: Backend


class PinRecord(Document):
    """A rung that this run took in and did not train."""

    origin: Origin
    window: int
    map: RopeMap
    weights_digest: Digest
    training: tuple[TrainingRecord, ...]
    """What is known of how it was made, lowest rung first. Nothing is, for an outside checkpoint."""
    trained_on: tuple[Digest, ...]
    """The documents that those rungs could draw from."""


class PrecisionChoice(Document):
    precision: Precision
    float32_loss: Measured
    bfloat16_loss: Measured


class Contender(Strict):
    """One method's map, and how it did on held-out text."""

    name: str
    map: RopeMap
    perplexity: Measured
    by_position: tuple[Measured, ...]
    needle_accuracy: float | None
    needle_loss: Measured | None
    cost: Cost


class Comparison(Strict):
    length: int
    window: int
    positions: tuple[int, ...]
    """Where each band of `by_position` ends."""
    search_documents: int
    held_out_documents: int
    needles: int
    removed_sliding_window: int | None
    """From every method but the base in windows."""
    methods: tuple[Contender, ...]
    ablation: dict[str, str]
    """For each step of the paper's ablation, the method that stands for it."""
