"""Where a recipe's text comes from."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ropewalk.contracts.document import Strict
from ropewalk.contracts.lengths import Length
from ropewalk.contracts.settings import Name, Names, Splits

STDLIB = "python-stdlib"
"""In place of a corpus path: the long source files of the running Python's standard library."""
DATASET_NAME = r"^\w[\w.-]*/\w[\w.-]*$"
_OF_A_DATASET = {"subset", "split", "revision", "limit"}


class Source(Strict):
    paths: Names = ()
    """Files, folders or globs of text, JSONL or Parquet, or `python-stdlib`."""
    dataset: Annotated[str, Field(pattern=DATASET_NAME)] | None = None
    """In place of paths: a Hugging Face dataset, as OWNER/NAME."""
    subset: Name | None = None
    split: Name = "train"
    """The dataset's. Ropewalk splits what it reads again."""
    revision: Name = "main"
    """A project keeps the commit that it first resolved."""
    limit: PositiveInt | None = None
    """Read only the dataset's first so many records."""
    field: Name = "text"
    """The key or column that holds a record's text, token ids or chat messages."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        ways = [name for name in ("paths", "dataset", "mixture") if name in type(self).model_fields]
        if sum(bool(getattr(self, name)) for name in ways) != 1:
            raise ValueError(f"give exactly one of: {', '.join(ways)}")
        changed = self.model_dump(exclude_defaults=True).keys()
        if not self.dataset and (stray := sorted(changed & _OF_A_DATASET)):
            raise ValueError(f"{stray[0]} applies only to a dataset")
        if {"mixture", "field"} <= changed:
            raise ValueError("give each source of a mixture its own field")
        return self


class Weighted(Source):
    weight: PositiveFloat = 1
    """Its share of training samples is its weight over the sum of all."""


class Corpus(Source):
    mixture: tuple[Weighted, ...] = ()
    """In place of paths: several sources."""
    join: Length | None = None
    """Within each split, join shorter documents end to end until they have this many tokens."""
    splits: Splits = Splits()

    @property
    def sources(self) -> list[Source]:
        shared = set(Source.model_fields)
        return [Source(**each.model_dump(include=shared)) for each in self.mixture or (self,)]

    @property
    def weights(self) -> tuple[float, ...]:
        return tuple(each.weight for each in self.mixture)
