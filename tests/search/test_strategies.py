import math

import numpy as np
import pytest

from ropewalk import Refusal
from ropewalk.contracts.journal import Journal
from ropewalk.contracts.results import Candidate
from ropewalk.contracts.settings import EvolutionSearch, FastSearch, LongRope2Search
from ropewalk.rope import formulas
from ropewalk.rope.formulas import FORMULAS, factors_of, formula_map, to_map
from ropewalk.search.evolution import START_TOKENS
from ropewalk.search.problem import Anchor
from ropewalk.search.run import search

SMALL = {"population": 8, "mutations": 4, "parents": 4, "generations": 3}


def curve(pairs, top, **fields):
    """A smooth rise that is no formula's, and not a straight ramp."""
    return to_map(top ** (1 / (1 + np.exp(4 - 12 * np.linspace(0, 1, pairs)))), **fields)


@pytest.mark.parametrize(("pairs", "s"), [(4, 2), (4, 16), (32, 8), (64, 2), (64, 512)])
def test_one_default_closes_most_of_the_gap_at_any_shape(bowl, pairs, s):
    problem = bowl(curve(pairs, 0.9 * s, attention_factor=1.1), s)
    result = search(problem, FastSearch(), 0)
    formula_gap = (
        min(problem.loss(formula_map(name, problem.geometry, problem.length)) for name in FORMULAS) - 1
    )
    assert problem.loss(result.map) - 1 < formula_gap / 4
    assert result.cost.passes == pytest.approx(result.cost.evaluations) and result.cost.passes <= 24 + 1e-6
    assert all(
        (np.diff([1, *task.map.factors, 2 * s]) >= 0).all()
        for task in problem.tasks[: result.cost.evaluations]
    )


def test_a_larger_budget_refines_single_pairs(bowl):
    best = to_map([1, 1, 3, 3, 3, 3, 8, 8], 1.1)  # no ramp has this shape
    result = search(bowl(best), FastSearch(passes=600), 0)
    np.testing.assert_allclose(result.factors, best.factors, rtol=0.05)


def test_a_warm_start_begins_nearer_the_answer(bowl):
    best, few = curve(32, 16, attention_factor=1.15), FastSearch(passes=2)
    anchor = Anchor(curve(32, 8, attention_factor=1.1), 8 * 4096)
    cold, warm = (search(bowl(best, 16, anchor=start), few, 0) for start in (None, anchor))
    assert warm.loss - 1 < ((cold.loss or math.inf) - 1) / 10


def test_a_formula_that_is_better_on_dev_is_returned(bowl):
    geometry = bowl(curve(8, 8)).geometry
    problem = bowl(curve(8, 8), dev=formulas.yarn(geometry, 8))
    result = search(problem, FastSearch(), 0)
    assert (result.map, result.replaced_by) == (formulas.yarn(geometry, 8), "yarn")
    assert result.check.evaluations == sum(task.split == "dev" for task in problem.tasks) == len(FORMULAS) + 1


def test_with_no_dev_split_even_one_pass_is_no_worse_than_a_formula(bowl):
    assert search(bowl(to_map([8] * 8)), FastSearch(passes=0.1), 0).replaced_by == "pi"


def test_hopeless_candidates_stop_after_one_document(bowl, tmp_path):
    result = search(bowl(curve(8, 8), documents=4), FastSearch(), 0, trace=tmp_path / "trace")
    tried = Journal(tmp_path / "trace", Candidate).read()[: result.cost.evaluations]
    assert {len(each.losses) for each in tried} == {1, 4}
    assert result.cost.evaluations > 24 >= result.cost.passes


def test_a_budget_in_minutes_ends_the_search(bowl):
    assert search(bowl(curve(8, 8)), FastSearch(minutes=1e-12), 0).cost.evaluations == 1
    assert search(bowl(curve(8, 8)), FastSearch(minutes=60), 0).cost.passes > 32


def test_start_tokens_are_searched_only_on_request(bowl):
    best = curve(8, 8, start_tokens=12)
    assert search(bowl(best), FastSearch(passes=60), 0).start_tokens == 0
    assert search(bowl(best), FastSearch(passes=60, start_tokens=True), 0).start_tokens == 12


@pytest.mark.parametrize("settings", [FastSearch(), EvolutionSearch(**SMALL)], ids=["fast", "evolution"])
def test_recovery_has_a_lower_cap(bowl, settings):
    problem = bowl(curve(8, 60), s=2, anchor=Anchor(curve(8, 64), 64 * 4096))
    assert max(search(problem, settings, 0, recovery=True).factors) <= math.sqrt(1.25 * 64)
    assert max(factors_of(task.map).max() for task in problem.tasks) <= math.sqrt(1.25 * 64)


def test_evolution_is_the_paper_s_algorithm(bowl):
    problem = bowl(curve(64, 9, start_tokens=32))
    result = search(problem, EvolutionSearch(start_tokens=True), 0)
    maps = [task.map for task in problem.tasks]
    assert len(set(maps)) == len(maps) == result.cost.evaluations == 64 + 40 * 32
    for seed, name in zip(maps, ("pi", "ntk", "yarn"), strict=False):
        np.testing.assert_allclose(
            seed.factors, formula_map(name, problem.geometry, 8 * 4096).factors, atol=0.005
        )
    factors = np.array([each.factors for each in maps])
    assert factors.min() == 1 and 9.9 < factors.max() <= 10 and (np.diff(factors) >= 0).all()
    np.testing.assert_allclose(factors, factors.round(2))
    assert {each.start_tokens for each in maps} == set(START_TOKENS) and len(START_TOKENS) == 14
    assert result.loss == min(map(problem.loss, maps)) < min(map(problem.loss, maps[:64]))


def test_longrope2_searches_a_critical_pair_with_ntk_below_it(bowl):
    problem = bowl(to_map([*np.geomspace(1, 8, 36), *np.linspace(8, 16, 28)]))
    result = search(problem, LongRope2Search(generations=5), 0)
    critical = set()
    for factors in (np.array(task.map.factors) for task in problem.tasks):
        # The NTK schedule may pass s before it ends, so the pair is the last one that continues it.
        pair = max(i for i in range(1, 64) if np.allclose(factors[:i], factors[i] ** (np.arange(i) / i)))
        assert (np.diff([8, *factors[pair:], 16]) >= 0).all()
        critical.add(pair)
    turns = formulas.turns(problem.geometry)
    assert critical == set(range(np.argmax(turns <= 10), np.argmax(turns <= 1) + 1))
    assert result.loss < min(problem.loss(task.map) for task in problem.tasks[:64])


@pytest.mark.parametrize(
    "settings",
    [FastSearch(), EvolutionSearch(**SMALL), LongRope2Search(**SMALL)],
    ids=lambda each: each.strategy,
)
def test_a_killed_search_resumes_to_the_same_map_and_repeats_nothing(bowl, settings, tmp_path):
    trace, problem = tmp_path / "trace", bowl(curve(8, 8), documents=2)
    whole = search(problem, settings, 3, trace=trace)
    lines = trace.read_bytes().splitlines(keepends=True)
    assert len(lines) == whole.cost.evaluations + whole.check.evaluations
    trace.write_bytes(b"".join(lines[:11]) + lines[11][:30])
    done = sum(len(each.losses) for each in Journal(trace, Candidate).read())
    again = bowl(curve(8, 8), documents=2)
    resumed = search(again, settings, 3, trace=trace)
    assert (resumed.map, resumed.cost.passes) == (whole.map, whole.cost.passes)
    assert again.tasks == problem.tasks[done:]


def test_a_broken_model_is_refused_and_a_perfect_one_ends(bowl, monkeypatch):
    problem = bowl(curve(8, 8), documents=2)
    monkeypatch.setattr(type(problem), "loss", lambda *_: math.nan)
    with pytest.raises(Refusal, match="finite loss"):
        search(problem, FastSearch(passes=999), 0)
    monkeypatch.setattr(type(problem), "loss", lambda _, tried, split: float(tried.factors[3] > 2))
    assert search(problem, FastSearch(passes=999), 0).loss == 0
