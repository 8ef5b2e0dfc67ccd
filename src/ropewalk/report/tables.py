"""A release's evidence as tables of text, for the page and the model card alike."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ropewalk.contracts.criteria import DEPTHS, DISTRACTORS, OWN, TASKS
from ropewalk.contracts.digests import SHORT
from ropewalk.contracts.dossier import Dossier
from ropewalk.contracts.evidence import Answer, Cell, Evaluation
from ropewalk.contracts.lengths import format_bytes, format_length
from ropewalk.contracts.results import MapFile, PinRecord, TrainingRecord
from ropewalk.contracts.verdict import FEWEST_GROUPS, Check


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


class Tally(NamedTuple):
    right: int
    asked: int

    @classmethod
    def of(cls, answers: Iterable[Answer]) -> "Tally":
        results = [each.correct for each in answers]
        return cls(sum(results), len(results))

    def __str__(self) -> str:
        return f"{self.right}/{self.asked}" if self.asked else ""


def _length(tokens: int | None) -> str:
    return format_length(tokens) if tokens else "none"


def lengths(dossier: Dossier) -> Table:
    contract = dossier.manifest.length_contract
    known = {
        "Base's window": contract.original_max_position_embeddings,
        "Configured": contract.configured_max_position_embeddings,
        "Scored": contract.scored_length,
        "Served with a cache": contract.served_length,
        "Effective, for passkeys": contract.effective_lengths.get("passkey"),
    }
    found = {name: _length(value) for name, value in known.items() if value is not None}
    return Table(list(found), [list(found.values())])


def _ratio(check: Check) -> str:
    few = check.groups is not None and check.groups < FEWEST_GROUPS
    return check.figure + (f" ({check.groups} groups: too few for an interval)" if few else "")


def checks(chosen: Iterable[Check]) -> Table:
    outcome = {
        (True, True): "passed",
        (True, False): "passed",
        (False, True): "FAILED",
        (False, False): "no export",
    }
    return Table(
        ("Gate", "Figure", "Must be", "Result"),
        [(each.where, _ratio(each), each.demand, outcome[each.passed, each.required]) for each in chosen],
    )


def by_length(dossier: Dossier) -> Table:
    ratios = {
        each.length: _ratio(each)
        for each in dossier.verdict.checks
        if each.gate in ("short_perplexity", "long_perplexity") and not each.alone
    }
    yarn = {cell.length: f"{cell.perplexity:.2f}" for cell in dossier.baseline.yarn}
    return Table(
        (
            "Length",
            "Perplexity",
            "× base",
            "Base, in windows",
            "Base under YaRN",
            "Passkeys",
            "Base's passkeys",
        ),
        [
            (
                format_length(cell.length),
                f"{cell.perplexity:.2f}",
                ratios[cell.length],
                f"{base.perplexity:.2f}",
                yarn.get(cell.length, ""),
                cell.found,
                base.found,
            )
            for base, cell in zip(dossier.baseline.routed, dossier.evaluation.routed, strict=True)
        ],
    )


def _tallies(
    evaluation: Evaluation,
    title: str,
    names: Iterable[str],
    kind: Callable[[Answer], str],
    items: Callable[[Cell], Sequence[Answer]],
) -> Table:
    rows = [
        [name, *(Tally.of(each for each in items(cell) if kind(each) == name) for cell in evaluation.routed)]
        for name in names
    ]
    return Table(
        [title, *(format_length(cell.length) for cell in evaluation.routed)],
        [row for row in rows if any(map(str, row[1:]))],
    )


def by_depth(evaluation: Evaluation) -> Table:
    names = {depth: f"{depth:.0%}" for depth in DEPTHS}
    return _tallies(
        evaluation,
        "Depth",
        names.values(),
        lambda each: names[min(DEPTHS, key=lambda depth: abs(depth - each.depth))],
        lambda cell: cell.passkeys,
    )


def by_task(evaluation: Evaluation) -> Table:
    return _tallies(evaluation, "Task", (*TASKS, OWN), lambda each: each.task, lambda cell: cell.answers)


def by_distractor(evaluation: Evaluation) -> Table:
    return _tallies(
        evaluation,
        "Distractor",
        DISTRACTORS,
        lambda each: each.distractor,
        lambda cell: [each for each in cell.surface if each.task != OWN],
    )


def effective(dossier: Dossier) -> Table:
    found = dossier.verdict.effective
    return Table(
        ("Task", "Must reach", "Prefix-stable", "Pointwise"),
        [
            (
                task,
                f"{found[task].threshold:.0%}",
                _length(found[task].stable),
                _length(found[task].pointwise),
            )
            for task in (*TASKS, OWN)
            if task in found
        ],
    )


def suites(dossier: Dossier) -> Table:
    ours, theirs = dossier.evaluation.suites, dossier.baseline.suites
    before = {name: f"{each.value:.4g}" for name, each in (theirs.scores if theirs else {}).items()}
    rows = (
        [
            (name, f"{each.value:.4g}", before.get(name, ""), ours.harness)
            for name, each in ours.scores.items()
        ]
        if ours
        else []
    )
    for attached in dossier.evaluation.attachments:
        source = f"attached: {attached.note}" if attached.note else "attached"
        if attached.model_digest == dossier.evaluation.model_digest:
            rows += [
                (f"{attached.suite}/{name}", f"{value:.4g}", "", source)
                for name, value in attached.metrics.items()
            ]
    return Table(("Score", "Release", "Base", "Measured by"), rows)


def recovery(dossier: Dossier) -> Table:
    """What the shorter regimes gain over the target's map."""
    evaluation = dossier.evaluation
    cells = zip(
        dossier.baseline.routed, evaluation.routed, evaluation.alone[max(evaluation.alone)], strict=True
    )
    shorter = max(evaluation.alone.keys() - {max(evaluation.alone)}, default=0)
    return Table(
        ("Length", "× base, own map", "× base, target's map", "Passkeys, own map", "Passkeys, target's map"),
        [
            (
                format_length(own.length),
                *(f"{each.perplexity / base.perplexity:.3f}" for each in (own, target)),
                own.found,
                target.found,
            )
            for base, own, target in cells
            if own.length <= shorter
        ],
    )


def runtime(dossier: Dossier) -> Table:
    serving = dossier.evaluation.serving
    return Table(
        ("Length", "First token", "Prefill", "Each further token", "Peak memory", "KV cache"),
        [
            (
                format_length(each.length),
                f"{each.first_token_seconds:.3g} s",
                f"{each.prefill_rate:,.0f} tokens/s",
                f"{1000 * each.token_seconds:.3g} ms",
                format_bytes(each.peak_gib * 2**30),
                format_bytes(each.kv_gib * 2**30),
            )
            for each in (serving.profile if serving else ())
        ],
    )


def caveat(dossier: Dossier) -> str:
    """What a reader must know of the text, or nothing."""
    if not (length := dossier.data.joined_to):
        return ""
    count = sum(len(each.parts) for each in dossier.data.documents)
    return (
        f"{count:,} short documents were joined end to end to reach {format_length(length)} tokens. "
        "Perplexity on joined text does not show that distant tokens are used; the planted items do."
    )


def lineage(dossier: Dossier) -> Table:
    rows = []
    for stage in dossier.manifest.adaptation_contract.stages:
        match record := dossier.stages[stage.name]:
            case MapFile(strategy=strategy, cost=cost, replaced_by=winner):
                what = f"{strategy}, {cost.evaluations} candidates" if cost.evaluations else str(strategy)
                what += f"; {winner} did better and was taken" if winner else ""
            case TrainingRecord(updates=updates, tokens_per_length_bucket=tokens, settings=settings):
                trained = (
                    "all weights" if settings.embeddings else "all weights but the embedding and the head"
                )
                trained = "LoRA adapters" if settings.lora else trained
                what = f"{updates:,} updates of {trained} on {sum(tokens.values()):,} tokens"
                what += f", {record.positions} positions, {record.backend.precision}, a new optimiser"
                shares = (
                    f"{count / sum(tokens.values()):.0%} from source {place}"
                    for place, count in sorted(record.tokens_per_source.items())
                )
                what += f"; {', '.join(shares)}" if record.tokens_per_source else ""
                what += "; its weights were then replaced" if stage.weights_replaced else ""
            case PinRecord(origin=origin):
                what = f"pinned to {'an earlier result' if origin == 'earlier' else 'an outside checkpoint'}"
            case _:
                what = (
                    f"{record.precision}: the loss is {record.bfloat16_loss:.4f} in bfloat16, "
                    f"{record.float32_loss:.4f} in float32"
                )
        rows.append((stage.name, what, stage.weights_sha256[:SHORT]))
    return Table(("Stage", "What happened", "Weights"), rows)
