"""Rotary geometry: what a checkpoint has, and what an extension does to it."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ropewalk.contracts.digests import digest_of
from ropewalk.contracts.document import Document, Strict, optional
from ropewalk.contracts.errors import Refusal


class RopeMap(Strict):
    """The phase of pair i at position n is n·ωᵢ below `start_tokens`, and n·ωᵢ/λᵢ from there on."""

    factors: tuple[PositiveFloat | None, ...]
    """λᵢ for each rotary pair, fastest first, relative to the base's frequencies. Null stops the pair."""
    start_tokens: NonNegativeInt = 0
    """LongRoPE's n̂."""
    attention_factor: PositiveFloat = 1.0
    """Multiplies cos and sin, on top of the base's own factor. Scores grow by its square."""

    @property
    def digest(self) -> str:
        return digest_of([self.factors, self.start_tokens, self.attention_factor])


class Geometry(Strict):
    """The base checkpoint's rotary embedding, with any scaling of its own already applied."""

    window: PositiveInt
    """L₀, the length that the base handles."""
    rope_type: str
    rope_theta: PositiveFloat
    head_dim: PositiveInt
    partial_rotary_factor: PositiveFloat
    frequencies: Annotated[tuple[PositiveFloat, ...], Field(min_length=2)]
    """The effective ωᵢ, in radians per token."""
    attention_factor: PositiveFloat

    @property
    def pairs(self) -> int:
        return len(self.frequencies)

    @property
    def identity(self) -> RopeMap:
        return RopeMap(factors=(1.0,) * self.pairs)

    def check(self, rope_map: RopeMap) -> None:
        if len(rope_map.factors) != self.pairs:
            raise Refusal(
                f"This model needs a map of {self.pairs} factors, one per rotary pair, "
                f"not {len(rope_map.factors)}."
            )


class Regime(Strict):
    limit: PositiveInt
    """The longest request, prompt plus reserved output, that this regime serves."""
    map: RopeMap
    """The map of a request of `limit` tokens, and of every shorter one unless the regime is dynamic."""
    dynamic_factor: PositiveFloat | None = None
    """If set, each request gets the Dynamic NTK map of its own length, with this factor."""


class Position(Document):
    """Everything that decides a release's phases."""

    geometry: Geometry
    regimes: Annotated[tuple[Regime, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(short.limit >= long.limit for short, long in pairwise(self.regimes)):
            raise ValueError("regime limits must strictly increase")
        for regime in self.regimes:
            self.geometry.check(regime.map)
        return self

    @property
    def target(self) -> Regime:
        return self.regimes[-1]


class Architecture(Document):
    """What planning needs to know of a model, all of it from the config."""

    model_type: str
    layers: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt
    vocab_size: PositiveInt
    sliding_window: PositiveInt | None
    """The base's sliding attention window. An extended model attends to everything."""
    geometry: Geometry
    tied: bool = optional(False)
    """Whether the head is the embedding."""
    local_layers: NonNegativeInt = optional(0)
    """Gemma 3's: they keep their sliding window and their own frequencies, under any map."""
    local_window: NonNegativeInt = optional(0)

    @property
    def query_width(self) -> int:
        return self.heads * self.geometry.head_dim

    @property
    def key_width(self) -> int:
        return self.kv_heads * self.geometry.head_dim
