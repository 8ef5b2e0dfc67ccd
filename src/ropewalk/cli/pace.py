"""Time left, from a stage's events."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ropewalk.contracts.journal import Event

_RECENT = 50
_HEADLINES = ("best_loss", "loss")


def seconds_left(events: Sequence["Event"]) -> float | None:
    """At the pace of recent events. The longest gap is left out, since it may be a wait between two runs."""
    pairs = pairwise(events[-_RECENT:])
    gaps = sorted((b.time - a.time, b.fraction - a.fraction) for a, b in pairs if b.fraction > a.fraction)
    if not gaps:
        return None
    seconds, done = map(sum, zip(*gaps[:-1] or gaps, strict=True))
    return float((1 - events[-1].fraction) * seconds / done)


def describe_progress(events: Sequence["Event"]) -> str:
    if not events:
        return "starting"
    last, left = events[-1], seconds_left(events)
    parts = [f"{last.fraction:.0%}", f"step {last.step}"]
    parts += [
        f"{name.replace('_', ' ')} {last.metrics[name]:.3f}" for name in _HEADLINES if name in last.metrics
    ][:1]
    return ", ".join(parts if left is None else [*parts, f"{format_duration(left)} left"])


def format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"
