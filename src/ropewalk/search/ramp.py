"""Four knobs that describe a map, whatever the number of pairs.

log λ rises linearly from 0 to `top` as a pair's turns in the base's window fall, on a log scale.
PI, NTK-aware scaling, YaRN and Llama 3's bands are all close to such a ramp.
"""

import math
from typing import NamedTuple

import numpy as np

from ropewalk.rope.formulas import Vector


class Ramp(NamedTuple):
    end: float
    """The log of the turns at and below which a pair gets the whole factor."""
    log_width: float
    """The log of the ramp's width, which is itself in log turns."""
    top: float
    """The log of the whole factor."""
    attention: float
    """The log of the attention factor."""

    def log_factors(self, log_turns: Vector) -> Vector:
        return self.top * np.clip(1 - (log_turns - self.end) / math.exp(self.log_width), 0, 1)


def between(start_turns: float, end_turns: float, top: float, attention: float) -> Ramp:
    width = max(math.log(start_turns / end_turns), 0.5)
    return Ramp(math.log(end_turns), math.log(width), top, attention)


def coarse_ramps(log_turns: Vector, top: float, attention: float) -> list[Ramp]:
    """Where a search starts: the published shapes, and ramps from the fastest pair down."""
    fastest = math.exp(log_turns[0])
    return [
        between(32, 1, top, attention),  # YaRN
        between(fastest, 1, top, attention),  # LongRoPE2, with its latest critical pair
        between(fastest, 10, top, attention),  # and with its earliest
        between(4, 1, top, attention),  # Llama 3
        between(32, 4, top, attention),
        between(fastest, 1, 0.75 * top, attention),  # a model may bear some extrapolation
    ]


def nearest_ramp(log_turns: Vector, log_factors: Vector, top: float, attention: float) -> Ramp:
    """The ramp to `top` whose shape is closest to that of `log_factors`."""
    shape = log_factors / max(log_factors.max(), 1e-9)
    grid = (
        Ramp(end, log_width, 1.0, attention)
        for end in np.linspace(log_turns[-1], log_turns[0], 33)
        for log_width in np.linspace(-0.5, 2.5, 13)
    )
    return min(grid, key=lambda ramp: np.sum((ramp.log_factors(log_turns) - shape) ** 2))._replace(top=top)
