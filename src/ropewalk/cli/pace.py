"""Time left, from a stage's events."""

from collections.abc import Sequence

from ropewalk.contracts.journal import Event

_RECENT = 50
_HEADLINES = ("best_loss", "loss")


def seconds_left(events: Sequence[Event]) -> float | None:
    """At the pace of recent events."""
    if len(events) < 2:
        return None
    first, last = events[-_RECENT:][0], events[-1]
    if last.fraction <= first.fraction:
        return None
    return (1 - last.fraction) * (last.time - first.time) / (last.fraction - first.fraction)


def describe_progress(events: Sequence[Event]) -> str:
    if not events:
        return "starting"
    last, left = events[-1], seconds_left(events)
    parts = [f"{last.fraction:.0%}"]
    parts += [
        f"{name.replace('_', ' ')} {last.metrics[name]:.3f}" for name in _HEADLINES if name in last.metrics
    ][:1]
    return ", ".join(parts if left is None else [*parts, f"{format_duration(left)} left"])


def format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"
