"""Paired comparisons whose rows come in correlated groups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from ropewalk.contracts.verdict import FEWEST_GROUPS

_RESAMPLES, _AT_ONCE = 4000, 2**22


class Mean(NamedTuple):
    value: float
    interval: tuple[float, float] | None
    """At 95%, unless there are too few groups."""
    groups: int


def grouped_mean(
    values: Sequence[float], groups: Sequence[object], weights: Sequence[float] | None = None
) -> Mean:
    """The weighted mean, with a bootstrap that resamples whole groups.

    The plain percentile interval is too narrow for few groups. This one takes the wider percentiles that
    Student's t gives (Hesterberg, 2015, the expanded percentile interval).
    """
    if not len(values):
        return Mean(np.nan, None, 0)
    index = np.unique(np.array(groups), return_inverse=True)[1]
    scale = np.ones(len(values)) if weights is None else np.array(weights, np.float64)
    sums, sizes = np.bincount(index, scale * values), np.bincount(index, scale)
    count, value = len(sums), float(sums.sum() / sizes.sum())
    if count < FEWEST_GROUPS or not np.isfinite(value):
        return Mean(value, None, count)
    rng, rows = np.random.default_rng(0), max(1, min(_RESAMPLES, _AT_ONCE // count))
    draws = (rng.integers(count, size=(rows, count)) for _ in range(-(-_RESAMPLES // rows)))
    means = np.concatenate([sums[draw].sum(1) / sizes[draw].sum(1) for draw in draws])
    tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
    low, high = np.quantile(means, [tail, 1 - tail])
    return Mean(value, (float(low), float(high)), count)
