"""Closed-form maps, in float64. Pair 0 is the fastest, and s is the length over the base's window."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from ropewalk.contracts.position import Geometry, RopeMap
from ropewalk.contracts.settings import Method

Vector = NDArray[np.float64]

DYNAMIC_FACTOR = 2.0
"""Dynamic NTK's factor. At 1, its map for a request would be NTK-aware's for that length."""


def to_map(factors: Iterable[float], attention_factor: float = 1.0, start_tokens: int = 0) -> RopeMap:
    """An infinite factor stops its pair."""
    return RopeMap(
        factors=tuple(None if math.isinf(factor) else float(factor) for factor in factors),
        attention_factor=float(attention_factor),
        start_tokens=start_tokens,
    )


def factors_of(rope_map: RopeMap) -> Vector:
    return np.array([math.inf if factor is None else factor for factor in rope_map.factors])


def ladder(theta: float, pairs: int) -> Vector:
    """RoFormer's frequencies: ωᵢ = θ^(−2i/r), for rotary width r."""
    return np.asarray(theta ** (-np.arange(pairs) / pairs))


def turns(geometry: Geometry) -> Vector:
    """How many turns each pair makes within the base's window: L₀·ωᵢ/2π."""
    return np.multiply(geometry.frequencies, geometry.window / math.tau, dtype=np.float64)


def pair_with_turns(geometry: Geometry, count: float) -> float:
    """The fractional index of the pair that would make `count` turns. It may lie off the ladder."""
    logs = np.log(turns(geometry))
    left = int(np.clip(np.sum(logs >= math.log(count)) - 1, 0, geometry.pairs - 2))
    return float(left + (logs[left] - math.log(count)) / (logs[left] - logs[left + 1]))


def _blend(kept: Vector, s: float) -> Vector:
    """Factors for ω' = kept·ω + (1 − kept)·ω/s."""
    kept = np.clip(kept, 0, 1)
    return np.asarray(s / (kept * (s - 1) + 1))


def pi(geometry: Geometry, s: float) -> RopeMap:
    """Position interpolation (Chen et al., 2023): every pair is slowed by s."""
    return to_map([s] * geometry.pairs)


def ntk(geometry: Geometry, s: float) -> RopeMap:
    """NTK-aware scaling, θ' = θ·s^(r/(r−2)): the first pair is kept and the last is slowed by s."""
    return to_map(s ** np.linspace(0, 1, geometry.pairs))


def dynamic_ntk(geometry: Geometry, s: float, factor: float = DYNAMIC_FACTOR) -> RopeMap:
    """NTK-aware scaling by factor·s − (factor − 1), as in transformers, for one request's s."""
    return ntk(geometry, factor * s - (factor - 1))


def ntk_by_parts(
    geometry: Geometry, s: float, fast: float = 32, slow: float = 1, truncate: bool = True
) -> RopeMap:
    """Keep pairs above `fast` turns and interpolate those below `slow` (Peng et al., 2023).

    As in transformers, the ramp is linear in the pair's index, and its ends are rounded outwards.
    """
    low, high = pair_with_turns(geometry, fast), pair_with_turns(geometry, slow)
    if truncate:
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * geometry.pairs - 1)
    return to_map(_blend(1 - (np.arange(geometry.pairs) - low) / max(high - low, 1e-3), s))


def yarn_attention(s: float, mscale: float = 1.0) -> float:
    return 1 + 0.1 * mscale * math.log(max(s, 1))


def yarn(geometry: Geometry, s: float) -> RopeMap:
    """NTK-by-parts with an attention factor (Peng et al., 2023)."""
    return ntk_by_parts(geometry, s).model_copy(update={"attention_factor": yarn_attention(s)})


def llama3(geometry: Geometry, s: float, low: float = 1, high: float = 4) -> RopeMap:
    """Llama 3.1's bands: the ramp is linear in turns, from `low` to `high`."""
    return to_map(_blend((turns(geometry) - low) / max(high - low, 1e-9), s))


def giraffe_power(geometry: Geometry, _: float) -> RopeMap:
    """ω' = ω·(1 − 2i/r)^½ at every length (Pal et al., 2023), with i from 0 as in their code."""
    return to_map((1 - np.arange(geometry.pairs) / geometry.pairs) ** -0.5)


def giraffe_truncated(geometry: Geometry, _: float) -> RopeMap:
    """Keep pairs of a turn or more, stop those under 1/8, and give the rest 1/16 (Pal et al., 2023)."""
    count = turns(geometry)
    return to_map(np.select([count >= 1, count >= 1 / 8], [1.0, 16 * count], math.inf))


def longrope_attention(s: float, window: int) -> float:
    """The attention factor that Microsoft's search fixes, and that transformers derives."""
    return math.sqrt(1 + math.log(max(s, 1)) / math.log(window))


FORMULAS: dict[Method, Callable[[Geometry, float], RopeMap]] = {
    "none": lambda geometry, _: geometry.identity,
    "pi": pi,
    "ntk": ntk,
    "dynamic-ntk": dynamic_ntk,
    "ntk-by-parts": ntk_by_parts,
    "yarn": yarn,
    "llama3": llama3,
    "giraffe-power": giraffe_power,
    "giraffe-truncated": giraffe_truncated,
}


def ratio(geometry: Geometry, length: int) -> float:
    return max(1.0, length / geometry.window)


def formula_map(method: Method, geometry: Geometry, length: int) -> RopeMap:
    return FORMULAS[method](geometry, ratio(geometry, length))
