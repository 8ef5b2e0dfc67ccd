"""A request's logits depend on its own length, and on nothing else."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import torch
from torch.testing import assert_close

from ropewalk import Refusal
from ropewalk.engine.requests import Router

CLOSE = {"atol": 1e-4, "rtol": 0}
GREEDY = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 259}


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module", params=["llama", "gpt_neox", "qwen2"])
def routed(request, tmp_path_factory):
    """A model whose short regime ends at 16, and the logits that it owes a request of each regime."""
    folder = tiny.save_model(tmp_path_factory.mktemp("model"), request.param, window=64)
    reference = tiny.engine_of(folder)
    position = tiny.two_regimes(reference.geometry, start_tokens=2)
    short, long = (
        (lambda ids, m=regime.map: tiny.logits_under(reference, m, ids)) for regime in position.regimes
    )
    return Router(tiny.engine_of(folder), position).install(), short, long


def test_a_plain_call_switches_just_past_the_limit(routed):
    model, short, long = routed
    assert_close(model(tiny.ids(16)).logits, short(tiny.ids(16)), **CLOSE)
    assert_close(model(tiny.ids(17)).logits, long(tiny.ids(17)), **CLOSE)
    assert not torch.allclose(short(tiny.ids(17)), long(tiny.ids(17)), atol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"max_new_tokens": 6},
        {"max_length": 20},
        {"max_new_tokens": 6, "prefill_chunk_size": 5},
        {"max_new_tokens": 6, "use_cache": False},
        {"max_new_tokens": 6, "cache_implementation": "static"},
    ],
    ids=str,
)
def test_generating_across_the_limit_uses_the_long_regime_throughout(routed, options):
    model, _, long = routed
    output = model.generate(tiny.ids(14), **GREEDY, **options)
    assert_close(torch.stack(output.logits, 1), long(output.sequences)[:, 13:-1], **CLOSE)


def test_chunks_across_the_limit_need_a_reservation_and_then_equal_one_shot(routed):
    model, _, long = routed
    ids = tiny.ids(30)

    def chunked():
        first = model(ids[:, :12], use_cache=True)
        name = "cache" if "cache" in first else "past_key_values"
        return torch.cat([first.logits, model(ids[:, 12:], **{name: first[name]}).logits], 1)

    with model.reserve(30):
        assert_close(chunked(), long(ids), **CLOSE)
    with pytest.raises(Refusal, match="another map"):
        chunked()
    with model.reserve(20), pytest.raises(Refusal, match="past the length reserved"):
        chunked()


def padded(rows, side):
    ids, mask = torch.zeros(2, 2, 32, dtype=torch.long)
    places = [slice(32 - row.shape[1], 32) if side == "left" else slice(0, row.shape[1]) for row in rows]
    for number, (row, place) in enumerate(zip(rows, places, strict=True)):
        ids[number, place], mask[number, place] = row, 1
    return {"input_ids": ids, "attention_mask": mask}, places


@pytest.mark.parametrize("side", ["left", "right"])
def test_each_row_of_a_batch_equals_its_solo_run(routed, side):
    model, short, long = routed
    rows = [tiny.ids(8, 1), tiny.ids(32, 2)]
    batch, places = padded(rows, side)
    logits = model(**batch).logits
    assert_close(logits[:1, places[0]], short(rows[0]), **CLOSE)
    assert_close(logits[1:], long(rows[1]), **CLOSE)


@pytest.mark.parametrize("beams", [1, 3])
def test_each_row_of_a_batch_generates_what_it_would_alone(routed, beams):
    model, rows = routed[0], [tiny.ids(8, 1), tiny.ids(32, 2)]
    options = {"max_new_tokens": 5, "num_beams": beams, **GREEDY}
    together = model.generate(**padded(rows, "left")[0], **options).sequences[:, -5:]
    assert together.tolist() == [model.generate(row, **options).sequences[0, -5:].tolist() for row in rows]


def test_other_requests_and_threads_change_nothing(routed):
    model = routed[0]

    def request(length):
        return torch.stack(model.generate(tiny.ids(length), max_new_tokens=4, **GREEDY).logits)

    alone = {length: request(length) for length in (8, 40)}
    lengths = [8, 40, 8] * 4
    with ThreadPoolExecutor(2) as pool:
        for length, result in zip(lengths, pool.map(request, lengths), strict=True):
            assert_close(result, alone[length], **CLOSE)


def test_a_request_past_the_window_is_refused_and_not_cut(routed):
    model = routed[0]
    with pytest.raises(Refusal, match="65 tokens exceed"):
        model(tiny.ids(65))
    with pytest.raises(Refusal, match="70 tokens exceed"):
        model.generate(tiny.ids(60), max_new_tokens=10)


@pytest.mark.parametrize("limit", [{"max_length": 36}, {"max_new_tokens": 4}], ids=str)
def test_padding_changes_no_regime_even_without_a_mask(routed, limit):
    model, rows = routed[0], [tiny.ids(8, 1), tiny.ids(32, 2)]
    batch = padded(rows, "left")[0]
    ids = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, GREEDY["pad_token_id"])
    together, alone = (model.generate(each, **GREEDY, **limit).logits[0][0] for each in (ids, rows[0]))
    assert_close(together, alone, **CLOSE)


def test_generate_with_no_limit_stops_at_the_window(routed):
    assert routed[0].generate(tiny.ids(60)).shape == (1, 64)


def test_a_copy_of_the_model_runs_its_own_weights(routed):
    model, _, long = routed
    twin, ids = copy.deepcopy(model), tiny.ids(20)
    assert_close(twin(ids).logits, long(ids), **CLOSE)
    for parameter in twin.base_model.parameters():
        parameter.zero_()
    assert not twin(ids).logits.any()
    assert_close(model(ids).logits, long(ids), **CLOSE)


def test_requests_that_share_a_row_are_refused(routed):
    model = routed[0]
    with pytest.raises(Refusal, match="restart within a row"):
        model(tiny.ids(20), position_ids=torch.arange(10).tile(1, 2))
    with pytest.raises(Refusal, match="Continuous batching"):
        model.generate(tiny.ids(4), max_new_tokens=2, cache_implementation="paged")
