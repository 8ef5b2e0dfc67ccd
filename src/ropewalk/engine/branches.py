"""Answering many prompts that begin alike, with their common beginning computed once."""

from collections.abc import Iterator, Sequence

import numpy as np

from ropewalk.contracts.position import RopeMap
from ropewalk.corpus.codec import Tokens
from ropewalk.corpus.needles import shared_prefix
from ropewalk.corpus.prompts import Prompt
from ropewalk.engine.cost import shared_pass_tokens
from ropewalk.engine.model import Answered, Engine, Packing


def batches(trunk: Tokens, prompts: Sequence[Prompt]) -> Iterator[list[tuple[int, int]]]:
    """For each pass: where each of its prompts leaves the trunk, and that prompt's number."""
    room = shared_pass_tokens(max(len(each.tokens) for each in prompts))
    forks = (min(shared_prefix(trunk, each.tokens), len(each.tokens) - each.answer - 1) for each in prompts)
    batch: list[tuple[int, int]] = []
    used = 0
    for fork, number in sorted(((fork, number) for number, fork in enumerate(forks)), reverse=True):
        size = len(prompts[number].tokens) - fork
        if batch and used + size > room:
            yield batch
            batch = []
        used = (used if batch else fork) + size
        batch.append((fork, number))
    yield batch


def answer_all(engine: Engine, trunk: Tokens, prompts: Sequence[Prompt], rope_map: RopeMap) -> list[Answered]:
    results: dict[int, Answered] = {}
    for batch in batches(trunk[:0] if engine.slides else trunk, prompts):
        shared = batch[0][0]
        pieces = [trunk[:shared], *(prompts[number].tokens[fork:] for fork, number in batch)]
        forks, ends = [0, *(fork for fork, _ in batch)], np.cumsum(list(map(len, pieces)))
        position_ids = np.concatenate(
            [fork + np.arange(len(piece)) for fork, piece in zip(forks, pieces, strict=True)]
        )
        first = 0 if shared else 1  # an empty trunk is no document
        packing = Packing([0, *ends[:-1].tolist()][first:], position_ids, forks[first:])
        answers = [
            np.arange(end - prompts[number].answer, end)
            for end, (_, number) in zip(ends[1:], batch, strict=True)
        ]
        found = engine.answers(np.concatenate(pieces), rope_map, answers, packing)
        results.update(zip((number for _, number in batch), found, strict=True))
    return [results[number] for number in range(len(prompts))]
