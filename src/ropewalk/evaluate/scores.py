"""Named scores, and the lengths up to which each task works."""

from collections.abc import Iterable
from itertools import takewhile
from statistics import fmean

from ropewalk.contracts.criteria import OWN, Gates
from ropewalk.contracts.evidence import Answer, Evaluation
from ropewalk.contracts.lengths import format_length
from ropewalk.contracts.verdict import Effective

HARNESS = "lm-eval"
_DISTANT = 0.45
"""Evidence at least this share of the length back: a depth of 50% or less, with room for the question."""


def accuracy(answers: Iterable[Answer]) -> float:
    results = [each.correct for each in answers]
    return fmean(results) if results else float("nan")


def by_task(evaluation: Evaluation) -> dict[str, dict[int, float]]:
    """Each task's accuracy at each length that has items of it."""
    found: dict[str, dict[int, float]] = {}
    for cell in evaluation.routed:
        for task in dict.fromkeys(each.task for each in cell.answers):
            found.setdefault(task, {})[cell.length] = accuracy(
                each for each in cell.answers if each.task == task
            )
    return found


def named_scores(evaluation: Evaluation) -> dict[str, float]:
    """`TASK@LENGTH`, `TASK` as the mean over lengths, `lm-eval/TASK/METRIC`, and an attachment's
    `SUITE/METRIC`."""
    scores: dict[str, float] = {}
    for task, row in by_task(evaluation).items():
        scores |= {task: fmean(row.values())} | {
            f"{task}@{format_length(length)}": each for length, each in row.items()
        }
    if own := [each for cell in evaluation.routed for each in cell.surface if each.task == OWN]:
        scores[OWN] = accuracy(own)  # a user's questions count equally, whatever their lengths
    if evaluation.suites:
        scores |= {f"{HARNESS}/{name}": each.value for name, each in evaluation.suites.scores.items()}
    for attached in evaluation.attachments:
        if attached.model_digest == evaluation.model_digest:
            scores |= {f"{attached.suite}/{name}": value for name, value in attached.metrics.items()}
    return scores


def effective_lengths(
    base: Evaluation, candidate: Evaluation, window: int, gates: Gates
) -> dict[str, Effective]:
    """Only tested lengths count, and only if the items with distant evidence pass by themselves too.

    The floor keeps a base near chance from proving anything.
    """
    references, found = by_task(base), {}
    for task in by_task(candidate):
        threshold, works = max(gates.floor, gates.retention * references.get(task, {}).get(window, 0)), {}
        for cell in candidate.routed:
            if answers := [each for each in cell.answers if each.task == task]:
                longest = max(each.tokens or cell.length for each in answers)  # a user's are of any length
                distant = [each for each in answers if each.distance >= _DISTANT * longest]
                works[longest] = accuracy(answers) >= threshold and accuracy(distant) >= threshold
        found[task] = Effective(
            threshold=threshold,
            pointwise=max(filter(works.__getitem__, works), default=0),
            stable=max(takewhile(works.__getitem__, works), default=0),
        )
    return found
