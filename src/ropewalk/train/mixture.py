"""What each update trains on. It follows from the seed and the step, so a resumed run sees the same."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ropewalk.contracts.position import Geometry, RopeMap
from ropewalk.contracts.settings import Rung, Training
from ropewalk.corpus.needles import Item, plant
from ropewalk.corpus.store import Store


class Example(NamedTuple):
    item: Item
    map: RopeMap


@dataclass(frozen=True)
class Mixture:
    store: Store
    geometry: Geometry
    rung: Rung
    rope_map: RopeMap
    settings: Training
    seed: int

    def batch(self, step: int) -> list[Example]:
        size = self.settings.batch_size
        return [
            example for number in range(step * size, (step + 1) * size) for example in self._sample(number)
        ]

    def _sample(self, number: int) -> list[Example]:
        """One long sequence under the rung's map, or short ones under the base's.

        Short sequences run one by one, which is what packing them behind document masks computes.
        """
        rng = np.random.default_rng([self.seed, self.rung.length, number])
        length, share = self.rung.trained_length, self.settings.short_share
        if math.floor((number + 1) * share) == math.floor(number * share):  # spaced evenly, not by chance
            return [Example(self._item(length, rng), self.rope_map)]
        short = self.settings.short_sequence_length(self.geometry.window, self.rung)
        return [Example(self._item(short, rng), self.geometry.identity) for _ in range(length // short)]

    def _item(self, length: int, rng: np.random.Generator) -> Item:
        sequence = self.store.sample("train", length, rng)
        if rng.random() >= self.settings.needle_share:
            return Item.plain(sequence)
        depths = rng.random(rng.integers(1, self.settings.needles + 1)).tolist()
        return plant(sequence, depths, "train", self.store.codec, rng)
