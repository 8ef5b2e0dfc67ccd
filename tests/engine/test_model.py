import json

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from ropewalk import Refusal
from ropewalk.contracts.position import Regime, RopeMap
from ropewalk.corpus.codec import Codec
from ropewalk.engine.families import FAMILIES, describe
from ropewalk.engine.loading import attention_backend
from ropewalk.engine.model import Engine
from ropewalk.engine.rotary import phases
from ropewalk.engine.source import dress, fetch

ORIGINAL = {"original_max_position_embeddings": 64, "factor": 4.0}
NATIVE = [
    {"rope_type": "default"},
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "dynamic", "factor": 4.0},
    {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    {"rope_type": "yarn", **ORIGINAL},
    {
        "rope_type": "yarn",
        "beta_fast": 4,
        "truncate": False,
        "mscale": 2.0,
        "mscale_all_dim": 1.0,
        **ORIGINAL,
    },
    {"rope_type": "longrope", "short_factor": [2.0] * 8, "long_factor": [2.0] * 8, **ORIGINAL},
]
FLOAT32_PHASES = {"atol": 1e-3, "rtol": 0}


def dressed(base, folder, rope_map):
    engine = tiny.engine_of(base)
    engine.save_weights(folder)
    dress(folder, base, engine.geometry, Regime(limit=1024, map=rope_map), "float32")
    return engine


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_scores_as_stock_does_before_and_after_a_map(tmp_path, family):
    base = tiny.save_model(tmp_path / "base", family)
    rope_map = tiny.ramp_map(describe(base).geometry.pairs, attention_factor=1.3)
    engine, ids = dressed(base, tmp_path / "new", rope_map), tiny.ids(300)
    for folder, used in ((base, engine.geometry.identity), (tmp_path / "new", rope_map)):
        output = tiny.stock(folder)(ids, labels=ids)
        assert_close(tiny.logits_under(engine, used, ids), output.logits, **FLOAT32_PHASES)
        assert engine.losses(ids[0].numpy(), used).mean() == pytest.approx(output.loss.item(), abs=1e-4)


@pytest.mark.parametrize("rope", NATIVE, ids=lambda rope: rope["rope_type"])
def test_a_base_s_own_scaling_is_kept_and_composes(tmp_path, rope):
    base = tiny.save_model(tmp_path / "base", rope_parameters={"rope_theta": 50_000.0, **rope})
    rope_map = RopeMap(factors=[1, 1, 2, 2, 3, 4, 4, None], attention_factor=1.1)
    engine, ids = dressed(base, tmp_path / "new", rope_map), tiny.ids(200)
    assert_close(
        tiny.logits_under(engine, engine.geometry.identity, ids),
        tiny.stock(base)(ids).logits,
        **FLOAT32_PHASES,
    )
    assert_close(
        tiny.logits_under(engine, rope_map, ids), tiny.stock(tmp_path / "new")(ids).logits, **FLOAT32_PHASES
    )


def test_theta_and_the_attention_factor_stand_under_every_runtime_s_key(tmp_path):
    rope = {"rope_type": "default", "rope_theta": 50_000.0, "partial_rotary_factor": 0.5}
    base = tiny.save_model(tmp_path / "base", "gpt_neox", rope_parameters=rope)
    dressed(base, tmp_path / "new", tiny.ramp_map(4, attention_factor=1.2))
    config = json.loads((tmp_path / "new" / "config.json").read_text())
    assert (
        config["rope_theta"] == config["rotary_emb_base"] == config["rope_parameters"]["rope_theta"] == 50_000
    )
    assert config["rotary_pct"] == config["partial_rotary_factor"] == 0.5
    for scaling in (config["rope_scaling"], config["rope_parameters"]):
        assert scaling["short_factor"] == scaling["long_factor"]
        assert scaling["attention_factor"] == scaling["short_mscale"] == scaling["long_mscale"] == 1.2
    assert Codec(tmp_path / "new")._tokenizer.model_max_length == config["max_position_embeddings"] == 1024


def test_stock_transformers_cannot_load_a_map_with_start_tokens(llama, tmp_path):
    rope_map = tiny.ramp_map(8, start_tokens=4)
    engine, ids = dressed(llama, tmp_path, rope_map), tiny.ids(20)
    with pytest.raises(KeyError, match="ropewalk_start_tokens"):
        tiny.stock(tmp_path)
    assert_close(
        tiny.logits_under(Engine(tmp_path, engine.geometry), rope_map, ids),
        tiny.logits_under(engine, rope_map, ids),
    )


def test_the_pair_count_comes_from_the_rotary_width(tmp_path):
    rope = {"rope_type": "default", "rope_theta": 10_000.0, "partial_rotary_factor": 0.75}
    assert describe(tiny.save_model(tmp_path / "a", "gpt_neox", rope_parameters=rope)).geometry.pairs == 6
    assert describe(tiny.save_model(tmp_path / "b", head_dim=24)).geometry.pairs == 12


def test_a_short_factor_list_is_refused(llama):
    with pytest.raises(Refusal, match="8 factors"):
        tiny.engine_of(llama).losses(tiny.tokens(8), RopeMap(factors=[2.0]))


def test_bfloat16_rounds_cos_and_sin_once(llama):
    engine, rope_map, position = tiny.engine_of(llama), tiny.ramp_map(8), torch.tensor([[8191]])
    engine.model.to(torch.bfloat16)
    with engine.rotary.bind([rope_map]):
        cos, sin = engine.model.model.rotary_emb(torch.zeros(1, dtype=torch.bfloat16), position)
    angles = phases(engine.geometry, rope_map, position).tile(2)
    assert torch.equal(cos, angles.cos().bfloat16()) and torch.equal(sin, angles.sin().bfloat16())


def test_one_loaded_model_scores_two_maps_as_fresh_loads_do(llama):
    engine, tokens, maps = tiny.engine_of(llama), tiny.tokens(99), [tiny.ramp_map(8, top) for top in (2, 9)]
    shared = [engine.losses(tokens, each) for each in maps]
    np.testing.assert_array_equal(shared, [tiny.engine_of(llama).losses(tokens, each) for each in maps])
    assert np.abs(shared[0] - shared[1]).max() > 0.1


@pytest.mark.parametrize("training", [False, True])
def test_the_attention_factor_multiplies_scores_by_its_square(llama, training):
    engine, scaled, tokens = tiny.engine_of(llama, training=training), tiny.engine_of(llama), tiny.tokens(50)
    for layer in scaled.model.model.layers:
        layer.self_attn.scaling *= 1.5**2
    found = engine.losses(tokens, tiny.ramp_map(8, attention_factor=1.5))
    np.testing.assert_allclose(found, scaled.losses(tokens, tiny.ramp_map(8)), atol=1e-4)


@pytest.mark.parametrize(
    ("family", "changes"), [("mistral", {}), ("qwen2", {"use_sliding_window": True, "max_window_layers": 0})]
)
def test_a_sliding_window_is_removed_from_an_extended_model_alone(tmp_path, family, changes):
    base = tiny.save_model(tmp_path / "base", family, sliding_window=8, **changes)
    assert describe(base).sliding_window == 8
    engine = dressed(base, tmp_path / "new", tiny.ramp_map(8))
    ids, other = tiny.ids(40), tiny.ids(40)
    other[0, :8] += 1

    def sees_the_start(logits):
        return not torch.allclose(logits(ids)[0, -1], logits(other)[0, -1], atol=1e-5)

    native, exported = tiny.engine_of(base, widen=False), tiny.stock(tmp_path / "new")
    assert not sees_the_start(lambda x: tiny.logits_under(native, engine.geometry.identity, x))
    assert sees_the_start(lambda x: tiny.logits_under(engine, engine.geometry.identity, x))
    assert sees_the_start(lambda x: exported(x).logits)


def test_an_answer_is_correct_only_if_greedy_decoding_gives_it(llama):
    engine = tiny.engine_of(llama)
    tokens = tiny.stock(llama).generate(tiny.ids(20), max_new_tokens=4, do_sample=False)[0].numpy()
    assert engine.answers(tokens, engine.geometry.identity, [np.arange(20, 24)])[0][1]
    tokens[-1] ^= 1
    assert not engine.answers(tokens, engine.geometry.identity, [np.arange(20, 24)])[0][1]


def test_missing_parts_of_a_model_are_refused(tmp_path):
    weights = tiny.save_model(tmp_path) / "model.safetensors"
    save_file(
        {name: value.clone() for name, value in load_file(weights).items() if "1.mlp" not in name}, weights
    )
    with pytest.raises(Refusal, match="lack 3 tensor"):
        tiny.engine_of(tmp_path)
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(Refusal, match="no pickle"):
        fetch(str(tmp_path))
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(Refusal, match="tokenizer"):
        Codec(tmp_path)


def test_float32_on_cuda_gets_an_attention_that_equals_sdpa_without_grouped_heads(llama, monkeypatch):
    model, ids, mask = tiny.stock(llama), tiny.ids(20), torch.arange(20)[None] > 3
    expected = [model(ids).logits, model(ids, attention_mask=mask).logits]
    model.set_attn_implementation(attention_backend(torch.device("cuda"), torch.float32))
    sdpa, heads = torch.nn.functional.scaled_dot_product_attention, set()

    def spy(query, key, *args, **kwargs):
        heads.add((query.shape[1], key.shape[1]))
        return sdpa(query, key, *args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    assert_close([model(ids).logits, model(ids, attention_mask=mask).logits], expected)
    assert heads == {(2, 2)}


def test_a_top_level_original_window_overrides_the_nested_one(tmp_path):
    rope = {"rope_theta": 10_000.0, "rope_type": "yarn", **ORIGINAL}
    path = tiny.save_model(tmp_path, rope_parameters=rope) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"original_max_position_embeddings": 16}))
    engine, ids = tiny.engine_of(tmp_path), tiny.ids(200)
    assert_close(
        tiny.logits_under(engine, engine.geometry.identity, ids),
        tiny.stock(tmp_path)(ids).logits,
        **FLOAT32_PHASES,
    )
