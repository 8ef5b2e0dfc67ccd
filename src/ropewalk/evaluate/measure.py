"""Perplexity and passkey retrieval, by length."""

from collections.abc import Sequence

import numpy as np

from ropewalk.contracts.journal import Event, Report
from ropewalk.contracts.position import Position, RopeMap
from ropewalk.contracts.results import Cell, Passkey
from ropewalk.engine.model import Engine
from ropewalk.engine.windows import windowed_losses
from ropewalk.evaluate.suite import Question, Suite
from ropewalk.rope.regimes import map_for

Cells = tuple[Cell, ...]


def ask(engine: Engine, question: Question, rope_map: RopeMap) -> Passkey:
    document, depth, item = question
    loss, correct = engine.answer(item.tokens, rope_map, item.answers)
    return Passkey(
        document=document, depth=depth, distance=item.needles[0].distance, correct=correct, loss=loss
    )


def measure_base(engine: Engine, suite: Suite, report: Report) -> Cells:
    """The base reads text in sliding windows of its own size, and passkey items whole."""
    wanted = [(engine.geometry.identity, length) for length in suite.questions]
    return tuple(measure(engine, suite, wanted, report, engine.geometry.window).values())


def measure_release(
    engine: Engine, suite: Suite, position: Position, report: Report
) -> tuple[Cells, dict[int, Cells]]:
    """Each length under its own regime, and then under each regime's map alone, as exports run."""
    routed = [(map_for(position, length), length) for length in suite.questions]
    alone = {
        regime.limit: [(regime.map, length) for length in suite.questions if length <= regime.limit]
        for regime in position.regimes
    }
    cells = measure(engine, suite, [*routed, *(each for row in alone.values() for each in row)], report)
    return tuple(cells[each] for each in routed), {
        limit: tuple(cells[each] for each in row) for limit, row in alone.items()
    }


def measure(
    engine: Engine,
    suite: Suite,
    wanted: Sequence[tuple[RopeMap, int]],
    report: Report,
    window: int | None = None,
) -> dict[tuple[RopeMap, int], Cell]:
    """Attention is causal, so one pass over a document gives its loss at every length of the same map."""
    wanted = list(dict.fromkeys(wanted))
    reach = dict(sorted(wanted, key=lambda each: each[1]))
    total = len(suite.documents) * sum(reach.values()) + sum(len(suite.questions[n]) * n for _, n in wanted)
    done = steps = 0

    def advance(tokens: int) -> None:
        nonlocal done, steps
        done, steps = done + tokens, steps + 1
        report(Event.now(steps, done / total))

    losses = {}
    for rope_map, length in reach.items():
        rows = []
        for document in suite.documents:
            rows.append(windowed_losses(engine, document[:length], rope_map, window or length, suite.bos))
            advance(length)
        losses[rope_map] = np.stack(rows)  # [documents, length − 1]

    cells = {}
    for rope_map, length in wanted:
        passkeys = []
        for question in suite.questions[length]:
            passkeys.append(ask(engine, question, rope_map))
            advance(length)
        scored = losses[rope_map][:, : length - 1]
        cells[rope_map, length] = Cell(
            length=length, loss=scored.mean(), tokens=scored.size, passkeys=tuple(passkeys)
        )
    return cells
