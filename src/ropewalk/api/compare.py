"""Every formula and the search, side by side on held-out text."""

from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from statistics import fmean

import numpy as np

from ropewalk.api.search import search_map
from ropewalk.api.subject import Subject
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.journal import Event, Report
from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.results import Comparison, Contender, Cost, perplexity_of
from ropewalk.contracts.settings import FastSearch
from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.duplicates import group_duplicates, sketch
from ropewalk.corpus.needles import plant
from ropewalk.engine.windows import windowed_losses
from ropewalk.rope.formulas import FORMULAS, formula_map

WINDOWED, PAIRS, WITH_START = "base in windows", "search", "search with start tokens"
_BANDS = 16


def hold_out(
    sequences: Sequence[Tokens], others: Sequence[Tokens] | None, documents: int
) -> tuple[list[Tokens], list[Tokens]]:
    """Sequences to search on, and sequences to judge on that are no near duplicates of those.

    With no `others`, up to half of `sequences` are for the search and the rest are held out.
    """
    pool = [*sequences, *(others or ())]
    groups = group_duplicates([sketch(tokens) for tokens in pool])
    distinct = sorted(set(groups))
    own = [number for number in distinct if number < len(sequences)]
    searched = own[: documents if others else min(documents, len(own) // 2)]
    held = [number for number in distinct if number not in (own if others else searched)]
    if not searched or not held:
        raise Refusal(
            f"A comparison needs two distinct documents of {len(pool[0]):,} tokens: "
            "one to search on, and one held out."
        )
    return [pool[number] for number in searched], [pool[number] for number in held]


class Judge:
    """Scores maps on held-out text, and on passkeys in wording that no search sees."""

    def __init__(
        self, subject: Subject, held_out: Sequence[Tokens], needles: int, seed: int = 0, widen: bool = True
    ) -> None:
        self._engine, self._bos, self._texts = subject.engine(widen=widen), subject.codec.bos, held_out
        rng = np.random.default_rng([seed, len(held_out[0])])
        placed = zip(np.linspace(0, 1, needles).tolist(), cycle(held_out), strict=False)
        self._items = [plant(tokens, [depth], "test", subject.codec, rng) for depth, tokens in placed]
        self.bands = np.array_split(np.arange(len(held_out[0]) - 1), min(_BANDS, len(held_out[0]) - 1))

    def score(
        self, name: str, rope_map: RopeMap, cost: Cost | None = None, window: int | None = None
    ) -> Contender:
        """Through a sliding `window` the evidence is mostly out of sight, so no passkey is asked."""
        losses = np.stack(
            [
                windowed_losses(self._engine, text, rope_map, window or len(text), self._bos)
                for text in self._texts
            ]
        )
        passkeys = (
            []
            if window
            else [self._engine.answers(item.tokens, rope_map, [item.answers])[0] for item in self._items]
        )
        return Contender(
            name=name,
            map=rope_map,
            perplexity=perplexity_of(losses.mean()),
            by_position=tuple(perplexity_of(losses[:, band].mean()) for band in self.bands),
            needle_accuracy=fmean(each.correct for each in passkeys) if passkeys else None,
            needle_loss=fmean(each.loss for each in passkeys) if passkeys else None,
            cost=cost or Cost(),
        )


def base_in_windows(subject: Subject, held_out: Sequence[Tokens]) -> Contender:
    geometry = subject.geometry
    return Judge(subject, held_out, 0, widen=False).score(WINDOWED, geometry.identity, window=geometry.window)


def compare(
    subject: Subject,
    searched: Sequence[Tokens],
    held_out: Sequence[Tokens],
    settings: FastSearch,
    *,
    needles: int,
    seed: int,
    traces: Path,
    reporter: Callable[[str], Report],
    devices: int = 1,
) -> Comparison:
    geometry, length = subject.geometry, len(held_out[0])
    maps: dict[str, tuple[RopeMap, Cost]] = {
        name: (formula_map(name, geometry, length), Cost()) for name in FORMULAS
    }
    for name in (PAIRS, WITH_START):
        variant = settings.model_copy(update={"start_tokens": name == WITH_START})
        found = search_map(
            subject, searched, variant, seed, traces=traces, report=reporter(name), devices=devices
        )
        maps[name] = found.map, found.cost
    report = reporter("held-out text")
    methods = [base_in_windows(subject, held_out)]
    judge = Judge(subject, held_out, needles, seed)
    for number, (name, (rope_map, cost)) in enumerate(maps.items(), 1):
        methods.append(judge.score(name, rope_map, cost))
        report(Event.now(number, number / len(maps)))
    return Comparison(
        length=length,
        window=geometry.window,
        positions=tuple(int(band[-1]) + 2 for band in judge.bands),
        search_documents=len(searched),
        held_out_documents=len(held_out),
        needles=needles,
        removed_sliding_window=subject.architecture.sliding_window,
        methods=tuple(methods),
        ablation={"no non-uniformity": "pi", "pairs only": PAIRS, "pairs with start tokens": WITH_START},
    )
