"""Perplexity by length and by position."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ropewalk.contracts.evidence import Cell, TextScore, Workload
from ropewalk.contracts.position import Position, RopeMap
from ropewalk.corpus.codec import Tokens
from ropewalk.evaluate.passes import Reading, Runner
from ropewalk.rope.formulas import formula_map
from ropewalk.rope.regimes import map_for

_BANDS = 16


class Texts(NamedTuple):
    groups: Sequence[str]
    sequences: Sequence[Tokens]
    """Of the longest length. Each shorter length scores their start."""
    lengths: Sequence[int]
    bos: Tokens
    workload: Workload | None


class _Reader:
    """Reads every text once under each map, as far as that map is wanted."""

    def __init__(
        self, runner: Runner, texts: Texts, ways: Sequence[tuple[RopeMap, int, int]], short: RopeMap
    ) -> None:
        """`ways` holds a map, a length and a window. `short` is the map of the other corpus."""
        target = texts.lengths[-1]
        self._texts, self._bands = (
            texts,
            sorted({max(2, target * band // _BANDS) for band in range(1, _BANDS + 1)}),
        )
        reach = {
            (rope_map, window): length for rope_map, length, window in sorted(ways, key=lambda way: way[1])
        }
        pieces = [
            Reading(
                tokens[:length],
                rope_map,
                window or length,
                texts.bos,
                [end for end in sorted({*self._bands, *texts.lengths}) if end <= length],
            )
            for (rope_map, window), length in reach.items()
            for tokens in texts.sequences
        ]
        other = texts.workload.other if texts.workload else {}
        pieces += [
            Reading(np.array(tokens), short, max(len(tokens), 2), texts.bos, [len(tokens)])
            for tokens in other.values()
        ]
        found = iter(zip(pieces, runner.results(pieces, len(pieces)), strict=True))
        self._totals = {
            way: [
                dict(zip(piece.ends, values, strict=True))
                for piece, values in islice(found, len(texts.sequences))
            ]
            for way in reach
        }
        self.other = [
            TextScore(document=group, loss=total / (len(piece.tokens) - 1), tokens=len(piece.tokens) - 1)
            for group, (piece, (total,)) in zip(other, found, strict=True)
        ]

    def cell(self, rope_map: RopeMap, length: int, window: int) -> Cell:
        losses = [totals[length] / (length - 1) for totals in self._totals[rope_map, window]]
        texts = [
            TextScore(document=group, loss=loss, tokens=length - 1)
            for group, loss in zip(self._texts.groups, losses, strict=True)
        ]
        return Cell(length=length, loss=np.mean(losses), tokens=len(losses) * (length - 1), texts=texts)

    def by_position(self, rope_map: RopeMap, _: int, window: int) -> dict[int, float]:
        totals = np.mean(
            [[0, *(each[end] for end in self._bands)] for each in self._totals[rope_map, window]], axis=0
        )
        return dict(zip(self._bands, np.diff(totals) / np.diff([1, *self._bands]), strict=True))


def read_base(runner: Runner, texts: Texts, position: Position) -> dict[str, Any]:
    """The base reads in sliding windows of its own size, and then whole under YaRN.

    Gives `Evaluation` fields.
    """
    geometry = position.geometry
    routed = [(geometry.identity, length, geometry.window) for length in texts.lengths]
    yarn = [(formula_map("yarn", geometry, texts.lengths[-1]), length, 0) for length in texts.lengths]
    reader = _Reader(runner, texts, routed + yarn, geometry.identity)
    return {
        "routed": [reader.cell(*way) for way in routed],
        "alone": {},
        "by_position": reader.by_position(*routed[-1]),
        "other": reader.other,
        "yarn": [reader.cell(*way) for way in yarn],
        "yarn_by_position": reader.by_position(*yarn[-1]),
    }


def read_release(runner: Runner, texts: Texts, position: Position) -> dict[str, Any]:
    """Each length under its own regime, and under each regime's map alone, as exports run."""
    routed = [(map_for(position, length), length, 0) for length in texts.lengths]
    alone = {
        regime.limit: [(regime.map, length, 0) for length in texts.lengths if length <= regime.limit]
        for regime in position.regimes
    }
    ways = [*routed, *(way for row in alone.values() for way in row)]
    reader = _Reader(runner, texts, ways, map_for(position, position.geometry.window))
    return {
        "routed": [reader.cell(*way) for way in routed],
        "alone": {limit: [reader.cell(*way) for way in row] for limit, row in alone.items()},
        "by_position": reader.by_position(*routed[-1]),
        "other": reader.other,
    }
