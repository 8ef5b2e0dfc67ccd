"""From measurements and thresholds to a verdict. No model runs here."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from ropewalk.contracts.criteria import OWN, Gates
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.evidence import Cell, Evaluation, TextScore
from ropewalk.contracts.position import Position
from ropewalk.contracts.results import perplexity_of
from ropewalk.contracts.verdict import Check, Sense, Verdict
from ropewalk.evaluate.scores import accuracy, by_task, effective_lengths, named_scores
from ropewalk.evaluate.statistics import Mean, grouped_mean

_SERVED = ("boundary", "cached", "chunked", "reused_prefix", "left_padding", "right_padding", "batched")


def judge(base: Evaluation, candidate: Evaluation, position: Position, gates: Gates) -> Verdict:
    """A release must pass under its regime table, and under the target's map alone.

    The bundle's config carries that map, so it is what a stock runtime would serve. A map with start
    tokens is exempt, since no stock runtime loads it.
    """
    if base.items_digest != candidate.items_digest:
        raise Refusal("The base and the candidate were not measured on the same items.")
    window = position.geometry.window
    checks = list(_by_length(base, candidate.routed, window, gates))
    exportable = []
    for regime in position.regimes:
        stock = regime.map.start_tokens == 0
        where = {"alone": regime.limit, "required": stock and regime == position.target}
        own = list(_by_length(base, candidate.alone[regime.limit], window, gates, **where))
        checks += own
        if stock and all(each.passed for each in own):
            exportable.append(regime.limit)

    scores, effective = named_scores(candidate), effective_lengths(base, candidate, window, gates)
    checks += [*_boundaries(base, candidate, position, gates), *_regressions(base, candidate, window, gates)]
    checks += [*_validity(base, candidate, gates), *_serving(candidate, position, gates)]
    for name, lowest in gates.scores.items():
        checks.append(_check("score", scores.get(name, math.nan), "at least", lowest, subject=name))
    for task, shortest in gates.effective_length.items():
        stable = effective[task].stable if task in effective else math.nan
        checks.append(_check("effective_length", stable, "at least", shortest, subject=task))

    failures = _failures(checks, candidate)
    weights, weighted = gates.weights or dict.fromkeys(by_task(candidate), 1.0), None
    if not failures:
        weighted = fmean([scores.get(name, math.nan) for name in weights], list(weights.values()))
        missing = ", ".join(name for name in weights if name not in scores)
        checks.append(_check("weighted_score", weighted, "at least", gates.weighted_score, subject=missing))
        failures = _failures(checks, candidate)
    if candidate.split != "test":
        failures.append(f"it was measured on the {candidate.split} split, not on test")
    trusted = all(
        each.passed
        for each in checks
        if each.gate in ("leakage", "export", "export_phases", "non_finite_losses")
    )
    return Verdict(
        model_digest=candidate.model_digest,
        split=candidate.split,
        gates=gates,
        checks=checks,
        failures=failures,
        exportable=exportable if trusted else (),
        scores=scores,
        effective=effective,
        weighted_score=weighted,
    )


def _failures(checks: Sequence[Check], candidate: Evaluation) -> list[str]:
    failed = [each for each in checks if each.required and not each.passed]
    routed = {(each.gate, each.length, each.figure) for each in failed if each.alone is None}
    return [
        each.explanation
        for each in failed
        if not each.alone or (each.gate, each.length, each.figure) not in routed
    ] + [
        f"the results of {each.suite} are for model {each.model_digest[:SHORT]}, "
        f"not {candidate.model_digest[:SHORT]}"
        for each in candidate.attachments
        if each.model_digest != candidate.model_digest
    ]


def _check(gate: str, figure: Mean | float, sense: Sense, threshold: float, **where: Any) -> Check:
    """The worse end of an interval is what is judged. What is missing or not finite fails."""
    value, interval, groups = figure if isinstance(figure, Mean) else (figure, None, None)
    low, high = interval or (value, value)
    passed = math.isfinite(value) and (high <= threshold if sense == "at most" else low >= threshold)
    fields = {"length": 0, "alone": None, "required": True} | where
    return Check(
        gate=gate,
        value=value,
        interval=interval,
        groups=groups,
        sense=sense,
        threshold=threshold,
        passed=passed,
        **fields,
    )


def _ratio(base: Sequence[TextScore], candidate: Sequence[TextScore]) -> Mean:
    """Of perplexities."""
    differences = [ours.loss - theirs.loss for theirs, ours in zip(base, candidate, strict=True)]
    value, interval, groups = grouped_mean(
        differences, [each.document for each in base], [each.tokens for each in base]
    )
    ratio = perplexity_of(value) if math.isfinite(value) else math.nan
    return Mean(ratio, interval and (perplexity_of(interval[0]), perplexity_of(interval[1])), groups)


def _at(cells: Sequence[Cell], length: int) -> Cell:
    return next(cell for cell in cells if cell.length == length)


def _by_length(
    base: Evaluation, cells: Sequence[Cell], window: int, gates: Gates, **where: Any
) -> Iterator[Check]:
    for cell in cells:
        gate = (
            "long_perplexity"
            if cell.length > window
            else "exported_short_perplexity"
            if where
            else "short_perplexity"
        )
        ratio = _ratio(_at(base.routed, cell.length).texts, cell.texts)
        yield _check(gate, ratio, "at most", getattr(gates, gate), length=cell.length, **where)
        found = accuracy(cell.passkeys)
        yield _check(
            "passkey_accuracy", found, "at least", gates.passkey_accuracy, length=cell.length, **where
        )


def _boundaries(base: Evaluation, candidate: Evaluation, position: Position, gates: Gates) -> Iterator[Check]:
    for shorter, longer in pairwise(position.regimes):
        if longer.dynamic_factor is None:  # a dynamic regime's map follows the length, with no jump
            cells = (_at(each, shorter.limit) for each in (base.routed, candidate.alone[longer.limit]))
            ratio = _ratio(*(cell.texts for cell in cells))
            yield _check(
                "boundary_perplexity", ratio, "at most", gates.boundary_perplexity, length=shorter.limit
            )


def _regressions(base: Evaluation, candidate: Evaluation, window: int, gates: Gates) -> Iterator[Check]:
    theirs, ours = (
        [answer for cell in each.routed if cell.length <= window for answer in cell.answers]
        for each in (base, candidate)
    )
    lost = grouped_mean(
        [old.correct - new.correct for old, new in zip(theirs, ours, strict=True)],
        [each.document for each in ours],
    )
    yield _check("short_task_regression", lost, "at most", gates.short_task_regression, length=window)
    if base.other:
        yield _check("forgetting", _ratio(base.other, candidate.other), "at most", gates.forgetting)
    if gates.suite_regression is not None and base.suites and candidate.suites:
        for name, old in base.suites.scores.items():
            new = candidate.suites.scores.get(name)
            sign = 1 if old.higher_is_better else -1
            fall: Mean | float = sign * (old.value - new.value) if new else math.nan
            if new and old.documents and len(old.documents) == len(new.documents):
                fall = grouped_mean(
                    [sign * (a - b) for a, b in zip(old.documents, new.documents, strict=True)],
                    range(len(old.documents)),
                )
            yield _check("suite_regression", fall, "at most", gates.suite_regression, subject=name)


def _validity(base: Evaluation, candidate: Evaluation, gates: Gates) -> Iterator[Check]:
    """Whether the other figures mean what they seem to."""
    name, share = max(base.leaked.items(), key=lambda each: each[1], default=("", math.nan))
    yield _check("leakage", share, "at most", gates.leakage, subject=name if share else "")
    for cell in candidate.routed:
        controls = [each.control for each in cell.answers if each.control is not None and each.task != OWN]
        guessed = sum(controls) / len(controls) if controls else math.nan
        yield _check("control_accuracy", guessed, "at most", gates.control_accuracy, length=cell.length)
    target = candidate.routed[-1]
    broken = sum(not math.isfinite(loss) for loss in (target.loss, *(each.loss for each in target.answers)))
    yield _check("non_finite_losses", broken, "at most", 0, length=target.length)


def _serving(candidate: Evaluation, position: Position, gates: Gates) -> Iterator[Check]:
    agreements = candidate.serving.agreements if candidate.serving else ()
    for name in (*_SERVED, *(() if position.target.map.start_tokens else ("export", "export_phases"))):
        found = [(each.length, each.divergence) for each in agreements if each.name == name] or [
            (0, math.nan)
        ]
        for length, divergence in found:
            yield _check(
                name, divergence, "at most", gates.tolerance(name, candidate.backend.precision), length=length
            )
    profile = {each.length: each for each in (candidate.serving.profile if candidate.serving else ())}
    for length, limits in gates.runtime.items():
        for name, limit in limits:
            if limit is not None:
                value = getattr(profile.get(length), name, math.nan)
                yield _check(
                    name, value, "at least" if name == "prefill_rate" else "at most", limit, length=length
                )
