import numpy as np
import pytest

from ropewalk.evaluate.statistics import grouped_mean


def coverage(groups, binary, samples=600):
    """Groups of unequal sizes, whose rows share much of their variance. The true mean is 0."""
    rng, covered = np.random.default_rng([groups, binary]), 0
    for _ in range(samples):
        names = np.repeat(np.arange(groups), rng.integers(2, 9, groups))
        values = rng.normal(size=groups)[names] + rng.normal(size=len(names))
        low, high = grouped_mean(np.sign(values) * (np.abs(values) > 1) if binary else values, names).interval
        covered += low <= 0 <= high
    return covered / samples


@pytest.mark.parametrize("binary", [False, True], ids=["losses", "right or wrong"])
@pytest.mark.parametrize("groups", [10, 20, 50])
def test_the_interval_covers_the_truth_about_95_times_in_100(groups, binary):
    assert 0.92 <= coverage(groups, binary) <= 0.98


def test_rows_are_weighted_and_few_groups_give_no_interval():
    assert grouped_mean([1, 4, 4], ["a", "b", "b"], [4, 1, 1]) == (2, None, 2)
    assert grouped_mean([1] * 90, np.arange(90) % 9).interval is None
