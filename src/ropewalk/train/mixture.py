"""What each update trains on. It follows from the seed and the step, so a resumed run sees the same."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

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


@dataclass(frozen=True)
class Mixture:
    store: Store
    geometry: Geometry
    rung: Rung
    rope_map: RopeMap
    settings: Training
    seed: int

    def batch(self, step: int) -> list[Sample]:
        size = self.settings.batch_size
        return [self._sample(number) for number in range(step * size, (step + 1) * size)]

    def _sample(self, number: int) -> Sample:
        """Long text under the rung's map, or short text under the base's."""
        rng = np.random.default_rng([self.seed, self.rung.length, number])
        length, share = self.rung.trained_length, self.settings.short_share
        if math.floor((number + 1) * share) == math.floor(number * share):  # spaced evenly, not by chance
            items = list(self._packed(length, rng)) if self.settings.packing else [self._item(length, rng)]
            return Sample(
                [Example(item, self._positions(len(item.tokens), rng)) for item in items], self.rope_map
            )
        short = self.settings.short_sequence_length(self.geometry.window, self.rung)
        items = [self._item(short, rng) for _ in range(length // short)]
        return Sample(list(map(Example.plain, items)), self.geometry.identity)

    def _item(self, length: int, rng: np.random.Generator) -> Item:
        return self._with_needles(self.store.sample("train", length, rng), rng)

    def _packed(self, room: int, rng: np.random.Generator) -> Iterator[Item]:
        """Documents of any length, until there is no room for another."""
        while room >= 2:
            item = Item.plain(self.store.sample("train", room, rng, shortest=2))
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

    def census(self) -> tuple[dict[int, int], dict[int, int]]:
        """Over the whole rung: tokens by their example's length, and answers by their evidence's distance.

        Distances are in positions. They, and packed documents' lengths, are rounded up to powers of two.
        """
        tokens: Counter[int] = Counter()
        distances: Counter[int] = Counter()
        samples = (sample for step in range(self.rung.steps) for sample in self.batch(step))
        for item, ids in (example for sample in samples for example in sample.examples):
            size = len(item.tokens)
            tokens[min(_rounded(size), self.rung.trained_length) if self.settings.packing else size] += size
            distances.update(
                _rounded(ids[each.answer.start] - ids[each.evidence.start]) for each in item.needles
            )
        return dict(tokens), dict(distances)


def _rounded(size: int) -> int:
    return 1 << (int(size) - 1).bit_length()
