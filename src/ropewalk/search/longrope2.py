"""LongRoPE2's search (Shang et al., 2025).

A genome holds the factors from its critical pair up, so its length says which pair that is. They are
monotone in [s, 2s]. Below the critical pair, factors follow the NTK schedule that meets it.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from ropewalk.contracts.position import Geometry, RopeMap
from ropewalk.contracts.settings import LongRope2Search
from ropewalk.rope import formulas
from ropewalk.search.evolution import UNIT, Genome, evolve, fixed_terms, mutate_genes
from ropewalk.search.trials import Trials


def critical_pairs(geometry: Geometry) -> range:
    """From the first pair with ten turns or fewer in the base's window to the first with one or fewer."""
    first, last = (
        int(np.clip(math.ceil(formulas.pair_with_turns(geometry, count)), 1, geometry.pairs - 1))
        for count in (10, 1)
    )
    return range(first, last + 1)


def longrope2_search(trials: Trials, settings: LongRope2Search, cap: float, rng: Generator) -> None:
    geometry = trials.problem.geometry
    s, high, attention = fixed_terms(trials.problem, cap)
    low = min(math.ceil(s * UNIT), high)

    def mutate(parents: Sequence[Genome]) -> Genome:
        genes = parents[int(rng.integers(len(parents)))].genes
        return Genome(mutate_genes(genes, low, high, settings.probability, rng))

    def express(genome: Genome) -> RopeMap:
        upper = np.array(genome.genes) / UNIT
        critical = geometry.pairs - len(upper)
        return formulas.to_map([*upper[0] ** (np.arange(critical) / critical), *upper], attention)

    choices = critical_pairs(geometry)
    seeds = [
        Genome((int(rng.integers(low, high + 1)),) * (geometry.pairs - choices[int(place * len(choices))]))
        for place in np.arange(settings.population) / settings.population
    ]
    evolve(trials, settings, seeds, mutate, [], express)
