"""The recipe: everything that a user decides about a run."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, NonNegativeInt, model_validator

from ropewalk.contracts.criteria import Gates, Measuring
from ropewalk.contracts.document import Document, Strict
from ropewalk.contracts.lengths import Length
from ropewalk.contracts.resources import Resources
from ropewalk.contracts.rollout import Rollout
from ropewalk.contracts.settings import (
    FastSearch,
    Keep,
    Name,
    Precision,
    Rung,
    Strategy,
    Training,
    as_list,
)
from ropewalk.contracts.sources import Corpus


class Base(Strict):
    model: Name
    """A Hugging Face name, or a folder."""
    revision: Name = "main"
    """A branch, tag or commit. A project keeps the commit that it first resolved."""
    window: Length | None = None
    """L₀, if it is not the config's max_position_embeddings."""


class Searches(Strict):
    rungs: Strategy = FastSearch()
    """On the base model, for each rung."""
    target: Strategy = FastSearch()
    """On the fine-tuned model."""
    recovery: Strategy = FastSearch()
    """On the fine-tuned model, for each recovery length, with a lower cap on the factors."""


class Recipe(Document):
    seed: NonNegativeInt = 0
    base: Base
    corpus: Corpus
    target: Length
    ladder: tuple[Rung, ...] = ()
    """Fine-tuning rungs, shortest first. There may be none."""
    recovery: Annotated[
        tuple[Length, ...], BeforeValidator(as_list, json_schema_input_type=Length | list[Length])
    ] = ()
    """Requests up to each of these lengths get a map of their own."""
    precision: Precision | Literal["auto"] = "auto"
    """`auto` is float32 on a CPU. On a GPU it is bfloat16, unless that changes the base's loss."""
    search: Searches = Searches()
    train: Training = Training()
    evaluation: Measuring = Measuring()
    gates: Gates = Gates()
    rollout: Rollout | None = None
    resources: Resources = Resources()

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if any(low.length >= high.length for low, high in pairwise(self.ladder)):
            raise ValueError("the ladder's lengths must increase")
        if any(low >= high for low, high in pairwise([*self.recovery, self.target])):
            raise ValueError("recovery lengths must increase and stay below the target")
        later = (self.search.target, self.search.recovery)
        if isinstance(self.search.rungs, Keep) or (
            not self.ladder and any(isinstance(strategy, Keep) for strategy in later)
        ):
            raise ValueError("the strategy 'keep' is for the target and recovery of a recipe with a ladder")
        return self
