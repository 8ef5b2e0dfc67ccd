import os

import numpy as np
import pytest
import tiny
import torch

from ropewalk.contracts.settings import FastSearch
from ropewalk.engine.families import describe
from ropewalk.engine.ranks import spread
from ropewalk.search.problem import Problem, Task, make_samples
from ropewalk.search.run import search


def problem_of(llama, store, settings, length=512):
    sequences = [each.tokens for each in store.excerpts("search", length, settings.documents, 0)]
    samples = make_samples(sequences, settings, "search", describe(llama), store.codec, 0)
    return Problem(llama, describe(llama), "float32", length, {"search": samples})


@pytest.mark.parametrize("objective", ["perplexity", "needle", "mixed"])
def test_each_objective_is_stock_s_loss_on_its_own_tokens(llama, store, objective):
    problem = problem_of(
        llama, store, FastSearch(objective=objective, token_stride=1, needles=2, needle_weight=0.25)
    )
    tokens, positions, _ = problem.samples["search"][0]
    ids = torch.tensor(tokens)[None]

    def stock_loss(rows):
        labels = torch.full_like(ids, -100)
        labels[0, rows] = ids[0, rows]
        return tiny.stock(llama)(ids, labels=labels).loss.item()

    if objective == "perplexity":
        expected = stock_loss(np.arange(1, 512))
    else:
        answers = positions[-12:]
        assert [key.isdigit() for key in store.codec.decode(tokens[answers]).split()] == [True, True]
        expected = stock_loss(answers)
        if objective == "mixed":
            expected = stock_loss(positions[:-12]) + 0.25 * expected
    found = problem.scorer(torch.device("cpu"))(Task(problem.geometry.identity, "search", 0))
    assert found == pytest.approx(expected, abs=1e-4)


def test_scoring_fewer_tokens_costs_less_than_a_pass(llama, store):
    whole, thinned = (
        problem_of(llama, store, FastSearch(objective="perplexity", token_stride=stride), 2048)
        for stride in (1, 3)
    )
    assert whole.candidate_passes == pytest.approx(1)
    assert thinned.candidate_passes < 1
    assert ((thinned.samples["search"][0].positions - 1) // 3).tolist() == list(range(683))


def test_two_ranks_find_what_one_does(llama, store):
    settings = FastSearch(objective="perplexity", passes=7)
    problem = problem_of(llama, store, settings)
    one, two = (search(problem, settings, 0, devices=devices) for devices in (1, 2))
    assert (two.map, two.cost.evaluations) == (one.map, one.cost.evaluations)


def test_two_ranks_each_do_half_of_the_tasks():
    with spread(tiny.process_id_worker, 2) as run:
        done_by = run(range(6))
    assert done_by[::2] == [os.getpid()] * 3
    assert len(set(done_by[1::2]) - {os.getpid()}) == 1
