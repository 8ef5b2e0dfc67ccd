"""One update's gradient, summed over its samples and over the ranks."""

from collections.abc import Sequence

import numpy as np

from ropewalk.contracts.settings import Training
from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.needles import Item
from ropewalk.engine.model import Engine, Packing
from ropewalk.rope.formulas import Vector
from ropewalk.train.mixture import Example, Sample
from ropewalk.train.team import Team


def accumulate(engine: Engine, batch: Sequence[Sample], settings: Training, team: Team) -> dict[str, float]:
    """Add the gradient of mean text loss + `needle_weight` × mean answer loss, and return those means.

    Each token's weight is fixed from the whole batch first, so how the batch is split changes nothing.
    """
    items = [example.item for sample in batch for example in sample.examples]
    sizes = np.array([[len(item.text), len(item.answers)] for item in items])
    counted = sizes if settings.weighting == "token" else np.minimum(sizes, 1)
    # [text, answer], for each token of an item
    shares = iter(counted / np.maximum(counted.sum(0) * sizes, 1))
    work = [(sample, [next(shares) for _ in sample.examples]) for sample in batch]
    # FSDP needs every rank in every pass, so a group with no sample left runs two tokens that weigh nothing.
    idle = Sample([Example.plain(Item.plain(items[0].tokens[:2]))], batch[0].map)
    work += [(idle, [np.zeros(2)])] * (-len(batch) % team.groups)

    means = np.zeros(2)
    for sample, weights in work[team.group :: team.groups]:
        tokens, packing, positions, parts = _pack(sample, weights)
        scales = parts @ [1, settings.needle_weight] * team.size  # FSDP takes the mean over ranks
        means += engine.learn(tokens, sample.map, positions, scales, packing) @ parts
    text, answers = team.total(*means).tolist()
    return {"loss": text} | ({"needle_loss": answers} if sizes[:, 1].any() else {})


def _pack(sample: Sample, weights: Sequence[Vector]) -> tuple[Tokens, Packing, Tokens, Vector]:
    """The tokens, their packing, the positions to predict [P], and their weights in each mean [P, 2]."""
    items = [example.item for example in sample.examples]
    starts = np.cumsum([0, *(len(item.tokens) for item in items[:-1])]).tolist()
    positions, parts = [], []
    for item, start, weight in zip(items, starts, weights, strict=True):
        positions += [start + item.text, start + item.answers]
        parts.append(np.repeat(np.diag(weight), [len(item.text), len(item.answers)], axis=0))
    packing = Packing(starts, np.concatenate([example.position_ids for example in sample.examples]))
    return (
        np.concatenate([item.tokens for item in items]),
        packing,
        np.concatenate(positions),
        np.concatenate(parts),
    )
