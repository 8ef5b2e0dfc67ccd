"""LongRoPE's evolutionary search: Algorithm 1 of Ding et al. (2024).

The paper draws each mutated factor from the whole range and rejects vectors that are not monotone,
which almost never ends with 64 pairs. Here a factor is drawn between its neighbours, and a child of
crossover is sorted.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.settings import EvolutionSearch, Evolved
from ropewalk.rope import formulas
from ropewalk.search.problem import Problem
from ropewalk.search.trials import Trials

START_TOKENS = (0, 1, 2, 4, 8, 12, 16, 20, 24, 28, 32, 64, 128, 256)
UNIT = 100
"""Genes are factors in hundredths."""
_TRIES = 100


class Genome(NamedTuple):
    genes: tuple[int, ...]
    start_tokens: int = 0


Breed = Callable[[Sequence[Genome]], Genome]


def evolve(
    trials: Trials,
    settings: Evolved,
    seeds: Sequence[Genome],
    mutate: Breed,
    others: Sequence[Breed],
    express: Callable[[Genome], RopeMap],
) -> None:
    """Each generation keeps the best `parents` and adds mutants, and one child by each of `others`."""
    losses: dict[Genome, float] = {}

    def add(born: Sequence[Genome], breeds: Sequence[Breed], parents: Sequence[Genome]) -> None:
        children = dict.fromkeys(born)
        for breed in breeds:
            novel = (breed(parents) for _ in range(_TRIES))
            if child := next((each for each in novel if each not in losses and each not in children), None):
                children[child] = None
        losses.update(zip(children, trials.score([express(child) for child in children]), strict=True))

    seeds = list(dict.fromkeys(seeds))[: settings.population]
    add(seeds, [mutate] * (settings.population - len(seeds)), seeds)
    for _ in range(settings.generations):
        parents = sorted(losses, key=losses.__getitem__)[: settings.parents]
        add([], [*[mutate] * settings.mutations, *others], parents)


def mutate_genes(
    genes: Sequence[int], low: int, high: int, probability: float, rng: Generator
) -> tuple[int, ...]:
    padded = [low, *genes, high]
    for index in rng.permutation(len(genes)) + 1:
        if rng.random() < probability:
            padded[index] = int(rng.integers(padded[index - 1], padded[index + 1] + 1))
    return tuple(padded[1:-1])


def fixed_terms(problem: Problem, cap: float) -> tuple[float, int, float]:
    """The extension ratio, the highest gene, and the attention factor, which is not searched."""
    s = formulas.ratio(problem.geometry, problem.length)
    return s, math.floor(cap * UNIT + 1e-9), formulas.longrope_attention(s, problem.geometry.window)


def evolution_search(trials: Trials, settings: EvolutionSearch, cap: float, rng: Generator) -> None:
    geometry = trials.problem.geometry
    s, high, attention = fixed_terms(trials.problem, cap)

    def seed(rope_map: RopeMap) -> Genome:
        genes = np.clip(np.round(formulas.factors_of(rope_map) * UNIT), UNIT, high)
        return Genome(tuple(genes.astype(int).tolist()))

    def mutate(parents: Sequence[Genome]) -> Genome:
        genes, start_tokens = parents[int(rng.integers(len(parents)))]
        if settings.start_tokens and rng.random() < settings.probability:
            start_tokens = int(rng.choice(START_TOKENS))
        return Genome(mutate_genes(genes, UNIT, high, settings.probability, rng), start_tokens)

    def cross(parents: Sequence[Genome]) -> Genome:
        first, second = (parents[index] for index in rng.choice(len(parents), 2, replace=len(parents) < 2))
        genes = np.where(rng.random(geometry.pairs) < 0.5, first.genes, second.genes)
        return Genome(tuple(sorted(genes.tolist())), first.start_tokens)

    def express(genome: Genome) -> RopeMap:
        return formulas.to_map(np.array(genome.genes) / UNIT, attention, genome.start_tokens)

    seeds = [seed(formula(geometry, s)) for formula in (formulas.pi, formulas.ntk, formulas.yarn)]
    evolve(trials, settings, seeds, mutate, [cross] * settings.crossovers, express)
