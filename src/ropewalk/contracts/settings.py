"""The sections of a recipe. Each stage receives only the ones that it needs."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ropewalk.contracts.document import Strict, optional
from ropewalk.contracts.lengths import Length

Precision = Literal["float32", "bfloat16"]
Split = Literal["train", "search", "dev", "test"]
Objective = Literal["perplexity", "needle", "mixed"]
Method = Literal[
    "none", "pi", "ntk", "dynamic-ntk", "ntk-by-parts", "yarn", "llama3", "giraffe-power", "giraffe-truncated"
]
Positions = Literal["contiguous", "skipped", "random"]
Weighting = Literal["token", "example"]
Origin = Literal["earlier", "outside"]
Name = Annotated[str, Field(min_length=1)]


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Names = Annotated[tuple[Name, ...], BeforeValidator(as_list, json_schema_input_type=Name | list[Name])]
Share = Annotated[float, Field(ge=0, le=1)]
Needles = Annotated[int, Field(ge=1, le=8)]


class Splits(Strict):
    """The share of documents held out for each purpose. The rest is for training."""

    search: Annotated[float, Field(gt=0)] = 0.1
    dev: Annotated[float, Field(gt=0)] = 0.1
    test: Annotated[float, Field(gt=0)] = 0.15

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.search + self.dev + self.test >= 1:
            raise ValueError("the shares must add up to less than 1")
        return self


class Scored(Strict):
    """What every strategy that scores candidates has in common."""

    objective: Objective = "mixed"
    """The mean loss on text, the mean loss on the answers to planted needles, or both."""
    documents: PositiveInt = 3
    """How many sequences each candidate is scored on."""
    token_stride: PositiveInt | None = None
    """Score one text token in this many, the same ones for every candidate. By default, as many as
    keep the head under a quarter of the layers' cost."""
    needles: Needles = 8
    """Needles in each sequence, spread evenly from its start."""
    needle_weight: PositiveFloat = 0.1
    """The needle loss's weight in the mixed objective."""
    max_factor: Annotated[float, Field(ge=1)] | None = None
    """The cap on every factor. By default it follows from the strategy and the extension ratio."""


class FastSearch(Scored):
    """A few knobs under a trust region, then pair-by-pair refinement."""

    strategy: Literal["fast"] = "fast"
    passes: PositiveFloat | None = None
    """The budget, in full-length forward passes that score every token of the search documents.
    With no budget in minutes either, it is 24."""
    minutes: PositiveFloat | None = None
    """A budget in time. With both, whichever runs out first ends the search."""
    start_tokens: bool = False
    """Search n̂ too. No stock runtime can run the result."""

    @property
    def budget(self) -> float:
        return self.passes or (1e6 if self.minutes else 24)


class Evolved(Scored):
    token_stride: PositiveInt | None = 1
    population: Annotated[int, Field(ge=3)] = 64
    mutations: PositiveInt = 16
    parents: Annotated[int, Field(ge=2)] = 32
    probability: Annotated[float, Field(gt=0, le=1)] = 0.3
    """The chance that a mutation changes each gene."""
    generations: PositiveInt = 40

    @property
    def evaluations(self) -> int:
        children: int = self.mutations + getattr(self, "crossovers", 0)
        return self.population + self.generations * children


class EvolutionSearch(Evolved):
    """Algorithm 1 of LongRoPE (Ding et al., 2024)."""

    strategy: Literal["evolution"] = "evolution"
    objective: Objective = "perplexity"
    documents: PositiveInt = 5
    crossovers: NonNegativeInt = 16
    start_tokens: bool = False
    """Search n̂ too, as the paper does. No stock runtime can run the result."""


class LongRope2Search(Evolved):
    """The search of LongRoPE2 (Shang et al., 2025)."""

    strategy: Literal["longrope2"] = "longrope2"
    objective: Objective = "needle"
    documents: PositiveInt = 10
    needles: Needles = 1
    mutations: PositiveInt = 32


class Formula(Strict):
    """A closed-form map in place of a search."""

    strategy: Method


class Keep(Strict):
    """The last rung's map, unchanged."""

    strategy: Literal["keep"]


def _expand(value: Any) -> Any:
    """`yarn` is short for `{strategy: yarn}`, and the strategy is `fast` unless one is named."""
    if isinstance(value, str):
        return {"strategy": value}
    return {"strategy": "fast", **value} if isinstance(value, dict) else value


Searched = FastSearch | EvolutionSearch | LongRope2Search
_Written = Literal["fast", "evolution", "longrope2", "keep"] | Method | Searched | Formula | Keep
Strategy = Annotated[
    Searched | Formula | Keep,
    Field(discriminator="strategy"),
    BeforeValidator(_expand, json_schema_input_type=_Written),
]


class Pin(Strict):
    """Either `key`, or `model` and `map`."""

    key: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$", coerce_numbers_to_str=True)] | None = None
    """An earlier result of this rung in this project, by the key that `plan --json` shows."""
    model: Name | None = None
    """A Hugging Face folder with the base's shape and tokenizer."""
    map: Name | None = None
    """The map that it was trained under: a map file, or a formula's name."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if {bool(self.model), bool(self.map)} != {not self.key}:
            raise ValueError("give either key, or both model and map")
        return self


class Rung(Strict):
    length: Length
    """The window that this rung's map is searched for."""
    steps: NonNegativeInt = 0
    """Required, unless the rung is pinned."""
    sequence_length: Length | None = None
    """The length of long training sequences, if shorter than the window."""
    positions: Positions = optional("contiguous")
    """How such a sequence covers the window: from its start, with one skip (PoSE), or at random."""
    pin: Pin | None = optional(None)
    """Take these weights and this map in place of searching and training. Lower rungs do not run."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.trained_length > self.length:
            raise ValueError("sequence_length cannot exceed the rung's length")
        if not self.steps and not self.pin:
            raise ValueError("steps must be 1 or more, unless the rung has a pin")
        if self.positions != "contiguous" and not self.sequence_length:
            raise ValueError(f"{self.positions} positions need a sequence_length below the rung's length")
        return self

    @property
    def trained_length(self) -> int:
        return self.sequence_length or self.length

    def watched_length(self, window: int) -> int:
        """The length of the dev sequences that show what training does to short context."""
        return min(window, self.trained_length)


class Lora(Strict):
    rank: PositiveInt = 16
    alpha: PositiveInt = 32
    """An adapter's output is scaled by alpha / rank."""


class Training(Strict):
    """AdamW. Each rung starts a new optimiser and a new schedule."""

    learning_rate: PositiveFloat = 2e-5
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup_steps: NonNegativeInt = 10
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.95)
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat = 1.0
    batch_size: PositiveInt = 1
    """Samples per update. A sample is one long sequence, or as many short ones as fit in it."""
    short_share: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """The share of samples that are short text under the base's own map."""
    short_length: Length | None = None
    """The length of short sequences. By default, the base's window."""
    needle_share: Share = 1.0
    """The share of sequences that hold needles and end by asking for them."""
    needles: Needles = 1
    """The most needles in one sequence."""
    needle_weight: NonNegativeFloat = 0.1
    """The weight of the answers' mean loss, beside the text's."""
    weighting: Weighting = optional("token")
    """What counts equally in those means: each token, or each document's excerpt."""
    packing: bool = optional(False)
    """Fill long sequences with documents of any length. Each starts at position 0 and sees no other."""
    embeddings: bool = optional(True)
    """Train the embedding and the head too. In small batches, AdamW pushes down every absent token."""
    lora: Lora | None = optional(None)
    """Train adapters on every linear layer but the head, and merge them in. By default all weights train."""

    def short_sequence_length(self, window: int, rung: Rung) -> int:
        return min(self.short_length or window, window, rung.trained_length)
