"""From measurements and thresholds to a verdict. No model runs here."""

from collections.abc import Iterator

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.position import Position
from ropewalk.contracts.results import Cell, Check, Evaluation, Verdict, perplexity_of
from ropewalk.contracts.settings import Gates


def judge(base: Evaluation, candidate: Evaluation, position: Position, gates: Gates) -> Verdict:
    """A release must pass under its regime table, and under the target's map alone.

    The bundle's config carries that map, so it is what a stock runtime would serve. A map with start
    tokens is exempt, since no stock runtime loads it.
    """
    if base.items_digest != candidate.items_digest:
        raise Refusal("The base and the candidate were not measured on the same items.")
    baseline = {cell.length: cell for cell in base.routed}

    def check(cells: tuple[Cell, ...], alone: int | None, required: bool) -> Iterator[Check]:
        for cell in cells:
            gate = "short_perplexity" if alone is None else "exported_short_perplexity"
            if cell.length > position.geometry.window:
                gate = "long_perplexity"
            ratio = perplexity_of(cell.loss - baseline[cell.length].loss)
            for name, value, passed in (
                (gate, ratio, 0 < ratio <= getattr(gates, gate)),  # false for NaN, and for an infinite base
                ("passkey_accuracy", cell.accuracy, cell.accuracy >= gates.passkey_accuracy),
            ):
                threshold = getattr(gates, name)
                yield Check(
                    gate=name,
                    length=cell.length,
                    alone=alone,
                    value=value,
                    threshold=threshold,
                    passed=passed,
                    required=required,
                )

    checks = list(check(candidate.routed, None, required=True))
    exportable = []
    for regime in position.regimes:
        stock = regime.map.start_tokens == 0
        own = list(check(candidate.alone[regime.limit], regime.limit, stock and regime == position.target))
        checks += own
        if stock and all(each.passed for each in own):
            exportable.append(regime.limit)

    failed = [each for each in checks if each.required and not each.passed]
    routed = {(each.gate, each.length, each.value) for each in failed if each.alone is None}
    failures = [
        each.explanation
        for each in failed
        if not each.alone or (each.gate, each.length, each.value) not in routed
    ]
    if candidate.split != "test":
        failures.append(f"it was measured on the {candidate.split} split, not on test")
    return Verdict(
        model_digest=candidate.model_digest,
        split=candidate.split,
        gates=gates,
        checks=tuple(checks),
        failures=tuple(failures),
        exportable=tuple(exportable),
    )
