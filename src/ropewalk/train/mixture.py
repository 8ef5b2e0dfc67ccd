"""What each update trains on. It follows from the seed and the step, so a resumed run sees the same."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

import numpy as np

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Geometry, RopeMap
from ropewalk.contracts.settings import Rung, Training
from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.needles import Item, plant
from ropewalk.corpus.store import Store


class Example(NamedTuple):
    """Text from one document."""

    item: Item
    position_ids: Tokens

    @classmethod
    def plain(cls, item: Item) -> "Example":
        return cls(item, np.arange(len(item.tokens)))


class Sample(NamedTuple):
    """Examples that are packed into one sequence. Each has positions of its own, and sees no other."""

    examples: list[Example]
    map: RopeMap
    source: int | None = None


class Census(NamedTuple):
    by_length: dict[int, int]
    """Tokens, by their example's length."""
    distances: dict[int, int]
    """Answers, by how many positions back their evidence is."""
    by_source: dict[int, int]


@dataclass(frozen=True)
class Mixture:
    store: Store
    geometry: Geometry
    rung: Rung
    rope_map: RopeMap
    settings: Training
    seed: int
    weights: tuple[float, ...] = ()
    """Of the corpus's sources, if it is a mixture."""

    def batch(self, step: int) -> list[Sample]:
        size = self.settings.batch_size
        return [self._sample(number) for number in range(step * size, (step + 1) * size)]

    def _sample(self, number: int) -> Sample:
        """Long text under the rung's map, or short text under the base's."""
        rng = np.random.default_rng([self.seed, self.rung.length, number])
        length, share = self.rung.trained_length, self.settings.short_share
        is_long = math.floor((number + 1) * share) == math.floor(number * share)  # evenly, not by chance
        size = length if is_long else self.settings.short_sequence_length(self.geometry.window, self.rung)
        packs = is_long and self.settings.packing
        source = self._source(2 if packs else size, rng)
        if self._is_chat(source):
            items = list(
                self._conversations(source, length, length if is_long else self.geometry.window, rng)
            )
        elif packs:
            items = list(self._packed(source, length, rng))
        else:
            drawn = (self.store.sample("train", size, rng, source=source) for _ in range(length // size))
            items = [self._with_needles(sequence, rng) for sequence in drawn]
        if not is_long:
            return Sample(list(map(Example.plain, items)), self.geometry.identity, source)
        examples = [Example(item, self._positions(len(item.tokens), rng)) for item in items]
        return Sample(examples, self.rope_map, source)

    def _source(self, length: int, rng: np.random.Generator) -> int | None:
        """By weight, among those that have a document this long."""
        if not self.weights:
            return None
        able = sorted(self.store.able("train", length))
        weights = np.take(self.weights, able)
        return int(rng.choice(able, p=weights / weights.sum()))

    def _is_chat(self, source: int | None) -> TypeGuard[int]:
        return source is not None and self.store.able("train", 2)[source][0].chat

    def _conversations(
        self, source: int, room: int, longest: int, rng: np.random.Generator
    ) -> Iterator[Item]:
        while room >= 2:
            tokens = self.store.conversation(source, min(room, longest), rng)
            room -= len(tokens)
            yield Item.plain(tokens)

    def _packed(self, source: int | None, room: int, rng: np.random.Generator) -> Iterator[Item]:
        """Documents of any length, until there is no room for another."""
        while room >= 2:
            item = Item.plain(self.store.sample("train", room, rng, shortest=2, source=source))
            with suppress(Refusal):  # too short for needles
                item = self._with_needles(item.tokens, rng)
            room -= len(item.tokens)
            yield item

    def _with_needles(self, sequence: Tokens, rng: np.random.Generator) -> Item:
        if rng.random() >= self.settings.needle_share:
            return Item.plain(sequence)
        depths = rng.random(rng.integers(1, self.settings.needles + 1)).tolist()
        return plant(sequence, depths, "train", self.store.codec, rng)

    def _positions(self, length: int, rng: np.random.Generator) -> Tokens:
        positions, window = np.arange(length), self.rung.length
        if self.rung.positions == "skipped":  # PoSE (Zhu et al., 2023), with two chunks of unbroken text
            positions[rng.integers(1, length) :] += rng.integers(window - length + 1)
        if self.rung.positions == "random":  # Ruoss et al., 2023
            return np.sort(rng.choice(window, length, replace=False))
        return positions

    def census(self) -> Census:
        """Over the whole rung. Distances, and packed documents' lengths, are rounded up to powers of two."""
        tokens, distances, sources = (Counter[int]() for _ in Census._fields)
        for examples, _, source in (sample for step in range(self.rung.steps) for sample in self.batch(step)):
            ragged = self.settings.packing or self._is_chat(source)
            for item, ids in examples:
                size = len(item.tokens)
                tokens[min(_rounded(size), self.rung.trained_length) if ragged else size] += size
                sources.update({} if source is None else {source: size})
                distances.update(
                    _rounded(ids[each.answer.start] - ids[each.evidence.start]) for each in item.needles
                )
        return Census(dict(tokens), dict(distances), dict(sources))


def _rounded(size: int) -> int:
    return 1 << (int(size) - 1).bit_length()
