"""Token-weighted perplexity of any model under any map."""

from collections.abc import Sequence

from ropewalk.api.subject import Subject
from ropewalk.contracts.document import Strict
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.journal import Event, Report, ignore
from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.results import Measured, perplexity_of
from ropewalk.corpus.codec import Tokens
from ropewalk.engine.windows import windowed_losses


class Perplexity(Strict):
    perplexity: Measured
    tokens: int
    """How many were predicted. The first of a sequence is not."""
    documents: int
    removed_sliding_window: int | None


def perplexity(
    subject: Subject,
    sequences: Sequence[Tokens],
    rope_map: RopeMap | None = None,
    window: int | None = None,
    report: Report = ignore,
) -> Perplexity:
    """With no map, the model is scored as it is. With `window`, it reads in sliding windows of that size."""
    if (
        not rope_map
        and subject.geometry.rope_type == "dynamic"
        and (window or len(sequences[0])) > subject.geometry.window
    ):
        raise Refusal(
            "Past its window this model scales by itself. Name the map to score: --map dynamic-ntk or none."
        )
    engine = subject.engine(widen=rope_map is not None)
    total, tokens = 0.0, 0
    for number, sequence in enumerate(sequences, 1):
        losses = windowed_losses(
            engine,
            sequence,
            rope_map or subject.geometry.identity,
            window or len(sequence),
            subject.codec.bos,
        )
        total, tokens = total + losses.sum(), tokens + len(losses)
        report(Event.now(number, number / len(sequences)))
    return Perplexity(
        perplexity=perplexity_of(total / tokens),
        tokens=tokens,
        documents=len(sequences),
        removed_sliding_window=subject.architecture.sliding_window if rope_map else None,
    )
