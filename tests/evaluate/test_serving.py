"""Each correctness check passes on a sound release, and fails on the fault that it is for."""

import pytest
import tiny

from ropewalk.contracts.position import Regime
from ropewalk.engine.requests import Router
from ropewalk.engine.source import dress
from ropewalk.engine.stock import against_stock
from ropewalk.evaluate.serving import Served


def failing(llama, folder, exported=lambda regime: regime):
    engine = tiny.engine_of(llama)
    position = tiny.two_regimes(engine.geometry, 256, 400)
    engine.save_weights(folder)
    dress(folder, llama, engine.geometry, exported(position.target), "float32")
    served = Served(engine, position, tiny.tokens(400))
    found = [*served.agreements(400), *against_stock(engine, folder, position.target, [tiny.tokens(100)])]
    assert {each.length for each in found if each.name == "boundary"} == {255, 256, 257, 399, 400}
    return {each.name for each in found if not each.divergence < 1e-5}


def test_a_sound_release_agrees_with_itself(llama, tmp_path):
    assert not failing(llama, tmp_path)


def test_the_attention_factor_applied_twice(llama, tmp_path):
    def twice(regime):
        return Regime(limit=400, map=regime.map.model_copy(update={"attention_factor": 1.2**2}))

    assert failing(llama, tmp_path, twice) == {"export", "export_phases"}


@pytest.mark.parametrize(
    ("choose", "caught"),
    [
        (lambda router, lengths: lengths, {"cached", "chunked", "reused_prefix"}),
        (
            lambda router, lengths: router._reserved or [max(lengths)] * len(lengths),
            {"left_padding", "right_padding"},
        ),
        (lambda router, lengths: router._reserved or [min(lengths)] * len(lengths), {"batched"}),
        (
            lambda router, lengths: router._reserved or [each - 1 for each in lengths],
            {"boundary", "chunked"},
        ),
    ],
    ids=["each call picks its own", "the longest row picks", "the shortest row picks", "off by one"],
)
def test_a_request_that_gets_the_wrong_regime(llama, tmp_path, monkeypatch, choose, caught):
    def maps(router, lengths, cache):
        return [router._position.regimes[length > 256].map for length in choose(router, lengths)]

    monkeypatch.setattr(Router, "_maps", maps)
    assert failing(llama, tmp_path) == caught


def test_the_profile_counts_the_real_cache(llama):
    engine = tiny.engine_of(llama)
    found = Served(engine, tiny.two_regimes(engine.geometry, 256, 400), tiny.tokens(400)).runtime(300)
    assert found.kv_gib * 2**30 == 2 * 2 * 300 * 16 * 4
    assert found.prefill_rate == pytest.approx(292 / found.first_token_seconds)


def test_limits_past_the_serving_length_are_checked_too(llama, monkeypatch):
    engine = tiny.engine_of(llama)
    served = Served(engine, tiny.two_regimes(engine.geometry, 256, 400), tiny.tokens(100))
    assert max(each.divergence for each in served.agreements(100)) < 1e-5
    monkeypatch.setattr("ropewalk.engine.requests.map_for", lambda position, _: position.regimes[0].map)
    assert {each.length for each in served.agreements(100) if each.divergence > 1e-5} == {257, 399, 400}
