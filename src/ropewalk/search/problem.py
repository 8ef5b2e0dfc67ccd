"""What a search minimises, and what one evaluation of it costs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ropewalk.contracts.position import Architecture, Geometry, RopeMap
from ropewalk.contracts.settings import Precision, Scored, Split
from ropewalk.corpus.codec import Codec, Tokens
from ropewalk.corpus.needles import Item, plant
from ropewalk.engine.cost import forward_flops
from ropewalk.engine.model import Engine
from ropewalk.rope.formulas import Vector

_HEAD_SHARE = 0.25


class Anchor(NamedTuple):
    """The previous rung's map, and the length that it was found for."""

    map: RopeMap
    length: int


class Task(NamedTuple):
    map: RopeMap
    split: Split
    document: int


class Sample(NamedTuple):
    """The objective on one sequence is a weighted sum of the losses at some positions."""

    tokens: Tokens
    positions: Tokens
    weights: Vector


@dataclass(frozen=True)
class Problem:
    folder: Path
    architecture: Architecture
    precision: Precision
    length: int
    samples: Mapping[Split, Sequence[Sample]]
    """The search split, and the dev split if there is one."""
    anchor: Anchor | None = None

    @property
    def geometry(self) -> Geometry:
        return self.architecture.geometry

    def passes(self, split: Split, document: int) -> float:
        """One task's FLOPs, over those of scoring every token of every search document."""
        scored = len(self.samples[split][document].positions)
        whole = len(self.samples["search"]) * forward_flops(self.architecture, self.length, self.length - 1)
        return forward_flops(self.architecture, self.length, scored) / whole

    @property
    def candidate_passes(self) -> float:
        """The cost of one candidate on the whole search split."""
        return sum(self.passes("search", document) for document in range(len(self.samples["search"])))

    def scorer(self, device: torch.device) -> Callable[[Task], float]:
        engine = Engine(self.folder, self.geometry, self.precision, device=device)

        def score(task: Task) -> float:
            sample = self.samples[task.split][task.document]
            return float(engine.losses(sample.tokens, task.map, sample.positions) @ sample.weights)

        return score


def make_samples(
    sequences: Sequence[Tokens], settings: Scored, split: Split, model: Architecture, codec: Codec, seed: int
) -> list[Sample]:
    """Text and needles share each sequence, so the mixed objective costs no more than either."""
    stride = settings.token_stride or _cheap_stride(model, len(sequences[0]))
    samples = []
    for number, sequence in enumerate(sequences):
        rng = np.random.default_rng([seed, number])
        if settings.objective == "perplexity":
            item = Item.plain(sequence)
        else:
            item = plant(sequence, [k / settings.needles for k in range(settings.needles)], split, codec, rng)
        starts = np.arange(0, len(item.text), stride)
        text = item.text[rng.integers(starts, np.minimum(starts + stride, len(item.text)))]
        parts = {
            "perplexity": [(text, 1.0)],
            "needle": [(item.answers, 1.0)],
            "mixed": [(text, 1.0), (item.answers, settings.needle_weight)],
        }[settings.objective]
        positions = np.concatenate([rows for rows, _ in parts])
        weights = np.concatenate([np.full(len(rows), weight / len(rows)) for rows, weight in parts])
        samples.append(Sample(item.tokens, positions, weights))
    return samples


def _cheap_stride(model: Architecture, length: int) -> int:
    """A small model's head costs as much as its layers. A large one's is worth no noise to thin."""
    layers = forward_flops(model, length, 0)
    return math.ceil((forward_flops(model, length, length) - layers) / (_HEAD_SHARE * layers))
