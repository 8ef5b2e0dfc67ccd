"""One search, by any strategy."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.journal import Journal, Report, ignore
from ropewalk.contracts.position import RopeMap
from ropewalk.contracts.results import Candidate, Cost, MapFile
from ropewalk.contracts.settings import EvolutionSearch, FastSearch, LongRope2Search, Searched
from ropewalk.engine.ranks import spread
from ropewalk.rope.formulas import FORMULAS, factors_of, formula_map, ratio
from ropewalk.search.evolution import evolution_search
from ropewalk.search.fast import fast_search
from ropewalk.search.longrope2 import longrope2_search
from ropewalk.search.problem import Problem
from ropewalk.search.trials import BudgetSpent, Trials


def factor_cap(problem: Problem, settings: Searched, recovery: bool) -> float:
    if settings.max_factor is not None:
        return settings.max_factor
    s = ratio(problem.geometry, problem.length)
    trained = ratio(problem.geometry, problem.anchor.length) if problem.anchor else 1.0
    if recovery:  # halfway, on a log scale, to what the weights were trained under
        return max(1.25 * s, math.sqrt(1.25 * trained))
    return 1.25 * s if isinstance(settings, EvolutionSearch) else 2 * max(s, trained)


def search(
    problem: Problem,
    settings: Searched,
    seed: int,
    *,
    recovery: bool = False,
    trace: Path | None = None,
    report: Report = ignore,
    devices: int = 1,
) -> MapFile:
    """`trace` records every candidate, and a search that finds its own trace there resumes from it."""
    cap = factor_cap(problem, settings, recovery)
    journal = Journal(trace, Candidate) if trace else None
    rng = np.random.default_rng(seed)
    with spread(problem.scorer, devices) as run:
        fast = settings if isinstance(settings, FastSearch) else None
        trials = Trials(
            problem,
            run,
            journal,
            report,
            passes=_budget(problem, settings),
            minutes=fast.minutes if fast else None,
            drop_early=fast is not None,
            devices=devices,
        )
        with suppress(BudgetSpent):
            match settings:
                case FastSearch():
                    fast_search(trials, settings, cap)
                case EvolutionSearch():
                    evolution_search(trials, settings, cap, rng)
                case LongRope2Search():
                    longrope2_search(trials, settings, cap, rng)
        found, loss = trials.best()
        if not math.isfinite(loss):
            raise Refusal("No candidate gave a finite loss. Check the weights, or use float32.")
        winner, check, rivals = found, Cost(), {}
        if fast:
            rivals = _rivals(problem, cap if recovery or fast.max_factor else math.inf)
            winner, check = trials.compare(
                found, list(rivals), "dev" if "dev" in problem.samples else "search"
            )
    return MapFile(
        **winner.model_dump(),
        strategy=settings.strategy,
        length=problem.length,
        loss=loss if winner == found else None,
        cost=trials.cost,
        check=check,
        removed_sliding_window=problem.architecture.sliding_window,
        replaced_by=None if winner == found else rivals[winner],
    )


def _budget(problem: Problem, settings: Searched) -> float:
    if isinstance(settings, FastSearch):
        return settings.budget
    return settings.evaluations * problem.candidate_passes


def _rivals(problem: Problem, cap: float) -> dict[RopeMap, str]:
    """The maps that a fast search must not lose to: each formula, and the previous rung's."""
    named: dict[RopeMap, str] = {}
    for method in FORMULAS:
        named.setdefault(formula_map(method, problem.geometry, problem.length), method)
    if problem.anchor:
        named.setdefault(problem.anchor.map, "keep")
    return {rival: name for rival, name in named.items() if factors_of(rival).max() <= cap}
